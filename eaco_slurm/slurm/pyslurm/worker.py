"""The process in which pyslurm runs. It answers the daemon's calls one by one, and ends when the daemon does."""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


def main(daemon: Connection) -> None:
    """Every message is a pair: what went wrong, if anything, and the answer."""
    try:
        import pyslurm

        from eaco_slurm.slurm.pyslurm import control, queue
    except Exception as error:  # such as a libslurm that is not there
        daemon.send((str(error) or repr(error), None))
        return
    daemon.send(("", (pyslurm.__version__, queue.can_read())))
    calls: dict[str, Any] = {"read": queue.read}
    calls |= {name: getattr(control, name) for name in ("update", "release", "requeue", "signal")}
    while True:
        name, arguments = daemon.recv()
        # Any other error ends this process: pyslurm leaks what it had loaded, and would do so again every cycle.
        try:
            daemon.send(("", calls[name](*arguments)))
        except pyslurm.RPCError as error:
            daemon.send((str(error) or repr(error), None))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
