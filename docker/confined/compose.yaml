# Added to ../compose.yaml under EACO_SLURM=26.05. `privileged: true` would give the nodes far more than they need, and
# fails where Docker itself lacks a capability.
x-confined: &confined
  entrypoint: [as-a-node, start-services]
  # For Slurm's cgroups and its filter of devices, and for the namespaces of jobs in containers.
  cap_add: [SYS_ADMIN]
  security_opt: ["apparmor=unconfined", "seccomp=unconfined"]
  # So that only Slurm keeps a job from opening /dev/nvidiaN. Under cgroup v1 it could not take one out of a wildcard.
  device_cgroup_rules: ["c 195:0 rwm", "c 195:1 rwm", "c 195:2 rwm", "c 195:3 rwm"]

services:
  node1: *confined
  node2: *confined
  node3: *confined
  node4: *confined
