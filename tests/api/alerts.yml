# For `promtool test rules`. GPU 0 stays idle, GPU 1 works for one minute, and the job of GPU 2 ends.
rule_files: [../../slurm-conf/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'eaco_gpu_held_idle{node="node1", gpu="0"}', values: 1+0x70 }
      - { series: 'eaco_gpu_held_idle{node="node1", gpu="1"}', values: 1+0x30 0 1+0x40 }
      - { series: 'eaco_gpu_held_idle{node="node1", gpu="2"}', values: 1+0x40 stale }
    alert_rule_test:
      - { eval_time: 59m, alertname: EacoGpuHeldIdle, exp_alerts: [] }
      - eval_time: 65m
        alertname: EacoGpuHeldIdle
        exp_alerts:
          - exp_labels: { severity: info, node: node1, gpu: "0" }
            exp_annotations:
              summary: A job has held GPU 0 of node1 for an hour without using it.
              description: eaco status names the job, and eaco report --by user gives the GPU-hours.
