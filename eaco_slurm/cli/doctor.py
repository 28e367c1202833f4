"""`eaco doctor`."""

import json

import click

from eaco_slurm import settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_context
def doctor(ctx: click.Context, as_json: bool) -> None:
    """Check that this cluster is set up for sharing, and say how to fix what is not. Changes nothing.

    Run it as root, on the daemon's host and on one GPU node of each kind. It exits with 1 if a check fails; a warning
    does not count.

    \b
    Examples:
      eaco doctor
      eaco doctor --json | jq '.checks[] | select(.fix)'
    """
    from eaco_slurm.setup.doctor import checkup, output
    from eaco_slurm.setup.doctor.site import Site

    results = checkup.run(Site(settings.load()))
    click.echo(json.dumps(output.to_document(results), indent=2) if as_json else output.to_text(results))
    ctx.exit(1 if output.count(results, "failure") else 0)
