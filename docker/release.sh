# shellcheck shell=bash disable=SC2034
# What EACO_SLURM chooses, for `cluster`, `build-image` and compose.yaml. Paths are relative to this folder.
case ${EACO_SLURM:-24.11} in
24.11)
    export EACO_IMAGE=eaco-slurm-test
    dockerfile=Dockerfile
    compose_files=(compose.yaml)
    ;;
26.05)
    export EACO_IMAGE=eaco-slurm-test:26.05
    dockerfile=confined/Dockerfile
    compose_files=(compose.yaml confined/compose.yaml)
    ;;
*)
    echo "docker/cluster: EACO_SLURM must be 24.11 or 26.05, not '$EACO_SLURM'" >&2
    exit 2
    ;;
esac
