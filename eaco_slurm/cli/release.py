"""`eaco release`."""

import time

import click

from eaco_slurm.errors import EacoError
from eaco_slurm.slurm import release as jobs
from eaco_slurm.slurm.live import LiveSlurm


@click.command()
@click.option("--expired", is_flag=True, help="Only the pins, pauses and restarts whose time is up; for a timer.")
def release(expired: bool) -> None:
    """Hand every job back to Slurm as submitted. Needs neither the daemon nor its database.

    Waiting jobs get their own request back and paused jobs run on. Jobs that have started stay on their GPUs. Run it
    as root or SlurmUser, after `eaco pause` if the daemon is to leave new jobs alone too.
    """
    failed = 0
    for job, result in jobs.release(LiveSlurm(), time.time(), everything=not expired):
        failed += isinstance(result, EacoError)
        click.echo(f"job {job}: {result}", err=isinstance(result, EacoError))
    if failed:
        raise EacoError(f"{failed} job(s) could not be handed back; that takes root or SlurmUser")
