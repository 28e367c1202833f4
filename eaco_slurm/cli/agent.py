"""`eaco agent`."""

import logging

import click

from eaco_slurm import settings
from eaco_slurm.agent import service


@click.command()
def agent() -> None:
    """Measure this node's GPUs and jobs, report to the daemon, and pause jobs and set clocks for it.

    Run it as root on every GPU node. It logs to stderr. On SIGTERM it undoes its changes and stops.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    service.run(settings.load())
