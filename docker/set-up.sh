#!/bin/sh
# Configures the image as an admin would a cluster, with the plugins and scripts that the installed wheel carries.
set -eu
cd "$(dirname "$0")"
shipped=$(echo /opt/eaco/lib/python3*/site-packages/eaco_slurm/shipped)

ln -sf /opt/eaco/bin/eaco /opt/eaco/bin/eaco-sbatch /usr/local/bin/
install -d /etc/eaco /opt/eaco/shim
install -m 644 etc/eaco.toml "$shipped"/slurm-conf/*.lua /etc/eaco/
install -m 755 "$shipped"/wrappers/eaco-* /etc/eaco/
install -m 755 "$shipped"/wrappers/sbatch /opt/eaco/shim/
install -m 644 etc/slurm.conf etc/gres.conf etc/cgroup.conf etc/*.lua /etc/slurm/
install -m 600 -o slurm etc/slurmdbd.conf /etc/slurm/
install -m 755 bin/* /usr/local/sbin/
for service in services/*; do
    install -D -m 755 "$service" "/etc/sv/${service#services/}/run"
done
