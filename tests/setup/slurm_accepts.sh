#!/bin/bash
# In the cluster's image: starts slurmctld on each site's files under /sites, and has slurmd read its gres.conf.
# Prints `SITE|WHAT|OUTPUT` for each request in the site's file `requests`, and for each node in its file `nodes`.
chpst -u munge munged
mkdir -p /var/spool/slurmd
for slot in {0..7}; do mknod "/dev/nvidia$slot" c 195 "$slot"; done

for site in /sites/*; do
    export SLURM_CONF=$site/slurm.conf
    say() { echo "${site##*/}|$1|$(tr '\n' ' ')"; }
    mkdir "$site/state"
    printf '%s\n' "StateSaveLocation=$site/state" MailProg=/bin/true >>"$SLURM_CONF"
    echo CgroupPlugin=disabled >"$site/cgroup.conf"
    slurmctld -D >"$site/log" 2>&1 &
    until grep -q "Running as primary" "$site/log" || ! kill -0 $! 2>/dev/null; do sleep 0.1; done
    while kill -0 $! 2>/dev/null && read -r request; do
        job=$(sbatch --parsable --hold $request --wrap true 2>"$site/refusal")
        { [[ $job ]] && scontrol -o show job "$job" || cat "$site/refusal"; } | say "$request"
    done <"$site/requests"
    kill -9 $! && wait $! 2>/dev/null
    grep -E "error|fatal" "$site/log" | say slurmctld
    for node in $(<"$site/nodes"); do slurmd -G -N "$node" 2>&1 | say "$node"; done
done
