"""`eaco resume`."""

import click

from eaco_slurm import settings
from eaco_slurm.api import client


@click.command()
def resume() -> None:
    """Let new jobs share again and clocks be lowered, after `eaco pause`."""
    why_not = client.call(settings.load().daemon, "/v1/resume", {})["why_not"]
    click.echo(f"Sharing is no longer paused, but {why_not}." if why_not else "Sharing is on.")
