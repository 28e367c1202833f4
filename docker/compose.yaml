# Start it with `docker/cluster up`, which builds the image. A host's command lists its services, under runit.
x-host: &host
  image: ${EACO_IMAGE:-eaco-slurm-test}
  entrypoint: [start-services]
  environment: {LANG: C.UTF-8}
  # The name of a host that is down must fail soon, and without leaving the cluster.
  dns: [127.0.0.1]
  dns_opt: ["timeout:1", "attempts:1"]
  init: true
  stop_grace_period: 2s
  volumes:
    - home:/home
    - power:/var/lib/power

x-node: &node
  <<: *host
  command: [munge, gpus, slurmd, agent]

services:
  controller:
    <<: *host
    container_name: eaco-controller
    hostname: controller
    command: [munge, slurmctld, release-timer]
  accounting:
    <<: *host
    container_name: eaco-accounting
    hostname: accounting
    command: [munge, mariadb, slurmdbd]
  daemon:
    <<: *host
    container_name: eaco-daemon
    hostname: daemon
    command: [munge, daemon]
  login:
    <<: *host
    container_name: eaco-login
    hostname: login
    command: [munge]
  node1:
    <<: *node
    container_name: eaco-node1
    hostname: node1
  node2:
    <<: *node
    container_name: eaco-node2
    hostname: node2
  node3:
    <<: *node
    container_name: eaco-node3
    hostname: node3
  node4:
    <<: *node
    container_name: eaco-node4
    hostname: node4
    environment:
      LANG: C.UTF-8
      GPU_EMULATOR_MODEL: NVIDIA A100-SXM4-40GB
      GPU_EMULATOR_MEMORY_MIB: "40960"
      GPU_EMULATOR_IDLE_W: "55"
      GPU_EMULATOR_LIMIT_W: "400"

networks:
  default:
    internal: true

volumes:
  home:
  power:
