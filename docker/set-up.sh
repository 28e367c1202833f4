#!/bin/sh
# Configures the image as an admin would a cluster: etc/ is a site without EaCO, and `eaco configure` adds the rest.
# It is safe to run again, also on a host that is up.
set -eu
cd "$(dirname "$0")"
work=$(mktemp -d)

# GPUs for `eaco configure` to read, apart from any that this host is serving.
export GPU_EMULATOR_STATE="$work"
gpu-emulator serve --gpus 4 &
trap "kill $!; rm -rf '$work'" EXIT

ln -sf /opt/eaco/bin/eaco /opt/eaco/bin/eaco-sbatch /usr/local/bin/
install -d /etc/eaco /opt/eaco/shim
install -m 644 etc/eaco.toml /etc/eaco/
install -m 644 etc/slurm.conf etc/gres.conf etc/cgroup.conf etc/job_submit.lua /etc/slurm/
rm -f /etc/slurm/cli_filter.lua
for node in node1 node4; do # one of each model, whose name is in slurm.conf
    rm -rf "$work/new"
    eaco configure --node $node --write "$work/new" >/dev/null
    cp -r "$work/new/eaco/." /etc/eaco
    cp -r "$work/new/slurm/." /etc/slurm
done

install -m 755 /etc/eaco/shim/sbatch /opt/eaco/shim/
install -m 600 -o slurm etc/slurmdbd.conf /etc/slurm/
install -d /var/spool/slurmctld/env_cache
for user in user1 user2; do
    printf '%s\n' "USER=$user" "HOME=/home/$user" PATH=/usr/local/bin:/usr/bin:/bin >"/var/spool/slurmctld/env_cache/$user"
done
install -m 755 bin/* /usr/local/sbin/
for service in services/*; do
    install -D -m 755 "$service" "/etc/sv/${service#services/}/run"
done
