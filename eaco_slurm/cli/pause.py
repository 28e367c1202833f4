"""`eaco pause`."""

import click

from eaco_slurm import settings
from eaco_slurm.api import client


@click.command()
def pause() -> None:
    """Stop new sharing. Jobs that already share are still guarded."""
    client.call(settings.load().daemon, "/v1/pause", {})
    click.echo("Sharing is paused: new jobs run as submitted.")
