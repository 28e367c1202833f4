"""`eaco agent`."""

import logging

import click

from eaco_slurm import settings
from eaco_slurm.agent import service


@click.command()
def agent() -> None:
    """Measure this node's GPUs and jobs, and report to the daemon.

    Run it as root on every GPU node. It logs to stderr and stops on SIGTERM.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    service.run(settings.load())
