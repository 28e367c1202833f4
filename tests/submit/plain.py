"""How the daemon sees a job that came through plain sbatch."""

from eaco_slurm.signature.submit_line import signed


def digests_of_submitted(script, submit_line):
    return signed(script, submit_line)[:2]
