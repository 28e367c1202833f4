# shellcheck shell=bash disable=SC2034
# What EACO_SLURM chooses, for `cluster`, `build-image` and compose.yaml.
case ${EACO_SLURM:-24.11} in
24.11)
    dockerfile=Dockerfile
    export EACO_IMAGE=eaco-slurm-test EACO_CONFINED=false
    ;;
26.05)
    dockerfile=confined/Dockerfile
    export EACO_IMAGE=eaco-slurm-test:26.05 EACO_CONFINED=true
    ;;
*)
    echo "docker/cluster: EACO_SLURM must be 24.11 or 26.05, not '$EACO_SLURM'" >&2
    exit 2
    ;;
esac
