"""`eaco hook`: what the epilogs call."""

import gc

import click


@click.group(hidden=True)
def hook() -> None:
    """For Slurm's epilogs. Each imports only what it needs, since Slurm waits for it."""
    gc.disable()


@hook.command("job-ended")
def job_ended() -> None:
    """Tell the daemon that GPUs are free, and give it a moment to pin the next job."""
    from eaco_slurm import settings
    from eaco_slurm.api import client

    client.call(settings.load().daemon, "/v1/job-ended", {}, timeout_s=1)


@hook.command()
@click.argument("job", type=int)
def unpin(job: int) -> None:
    """Give JOB its own request back, if it was requeued."""
    from eaco_slurm.slurm.apply import unpin_if_requeued
    from eaco_slurm.slurm.live import LiveSlurm

    unpin_if_requeued(LiveSlurm(), job)
