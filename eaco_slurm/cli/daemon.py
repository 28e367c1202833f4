"""`eaco daemon`."""

import logging

import click

from eaco_slurm import settings


@click.command()
@click.option("--observe", is_flag=True, help="Measure, and log what it would do, but change no job.")
def daemon(observe: bool) -> None:
    """Place and guard jobs, and keep the history. Runs as SlurmUser."""
    from eaco_slurm.daemon.service import serve  # SQLAlchemy and Flask would slow down `eaco --help`

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    serve(settings.load(), observe)
