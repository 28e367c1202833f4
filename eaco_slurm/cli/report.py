"""`eaco report`."""

import json
from datetime import datetime
from urllib.parse import urlencode

import click

from eaco_slurm import settings
from eaco_slurm.api import client

_TIME = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"])


@click.command()
@click.argument("jobs", nargs=-1)
@click.option("--user", help="Only this user's jobs. Anyone but an admin sees only their own.")
@click.option("--since", type=_TIME, metavar="TIME", help="Jobs that ran after this local time: 2026-03-01[T08:00].")
@click.option("--until", type=_TIME, metavar="TIME", help="Jobs that started before this local time.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def report(
    jobs: tuple[str, ...], user: str | None, since: datetime | None, until: datetime | None, as_json: bool
) -> None:
    """Show the energy and runtime of each job, or of JOBS.

    \b
    Examples:
      eaco report --since 2026-03-01
      eaco report 4711 4712_3 --json
    """
    from eaco_slurm.report import energy  # pandas would slow down `eaco --help`

    chosen = {"user": user, "since_s": since and since.timestamp(), "until_s": until and until.timestamp()}
    query = [(name, value) for name, value in chosen.items() if value is not None]
    query += [("job", job) for listed in jobs for job in listed.split(",")]
    target = f"/v1/jobs?{urlencode(query, errors='replace')}".removesuffix("?")
    table = energy.read(client.fetch(settings.load().daemon, target, timeout_s=600))
    click.echo(json.dumps(energy.as_json(table), indent=2) if as_json else energy.as_text(table))
