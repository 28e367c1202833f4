"""`eaco status`."""

import json

import click

from eaco_slurm import settings
from eaco_slurm.api import client
from eaco_slurm.report.gpus import gpus_text


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(as_json: bool) -> None:
    """Show each GPU and who is on it. Only an admin sees whose the other jobs are."""
    answer = client.call(settings.load().daemon, "/v1/status")
    click.echo(json.dumps(answer, indent=2) if as_json else gpus_text(answer))
