# Turns etc/slurm.conf into that of a site which confines its jobs.
s,^ProctrackType=.*,ProctrackType=proctrack/cgroup,
s,^TaskPlugin=.*,TaskPlugin=task/cgroup,
# Slurm 26.05 no longer has this setting.
/^GetEnvTimeout=/d
