"""The switch between pyslurm and Slurm's commands. Only the daemon turns it on."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eaco_slurm.slurm.pyslurm.client import Client

_client: "Client | None" = None


def enable() -> None:
    """Use pyslurm from now on, if it is installed and made for the cluster's release of Slurm."""
    from eaco_slurm.slurm.pyslurm.client import connect  # not at the top: Slurm waits for the epilog's imports

    global _client
    disable()
    _client = connect()


def disable() -> None:
    global _client
    if _client:
        _client.close()
    _client = None


def call(name: str, *arguments: object) -> Any:
    """The answer of that function of queue.py or control.py. None: nothing was done, so use the command."""
    return _client.call(name, arguments) if _client else None
