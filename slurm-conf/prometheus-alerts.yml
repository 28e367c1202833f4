# Sample alerts on EaCO's metrics. Name this file under `rule_files` in Prometheus's configuration.
groups:
  - name: eaco
    rules:
      - alert: EacoGpuHeldIdle
        expr: eaco_gpu_held_idle == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "A job has held GPU {{ $labels.gpu }} of {{ $labels.node }} for an hour without using it."
          description: "eaco status names the job, and eaco report --by user gives the GPU-hours."
      - alert: EacoDaemonStalled
        expr: time() - eaco_last_cycle_timestamp_seconds > 120
        labels:
          severity: warning
        annotations:
          summary: "The EaCO daemon has not read Slurm for two minutes."
      - alert: EacoHistoryUnwritable
        expr: eaco_history_writable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The EaCO daemon cannot write its history, so no new job shares."
      - alert: EacoNodesSilent
        expr: eaco_nodes{state="silent"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} GPU nodes are awake and send no readings."
      - alert: EacoPowerCapExceeded
        expr: sum by (instance) (eaco_gpu_power_watts) > sum by (instance) (eaco_power_cap_watts)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The GPUs draw more than the cap allows."
