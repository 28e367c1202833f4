"""Decides whether Slurm is reached through pyslurm, and carries the calls there.

pyslurm runs in a process of its own. It holds the GIL for as long as slurmctld takes to answer, which would stall the
API, and libslurm exits on errors such as a missing slurm.conf.
"""

import importlib.util
import logging
import os
import re
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe
from typing import Any

from eaco_slurm.slurm import cluster, commands
from eaco_slurm.slurm.commands import SlurmError

log = logging.getLogger(__name__)


class _Lost(SlurmError):
    """The worker has ended or hangs."""


class _Worker:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "eaco_slurm.slurm.native_worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"SLURM_BITSTR_LEN": "0"},  # or a long list of array tasks is cut short
                start_new_session=True,  # Ctrl-C is for the daemon, which finishes its cycle first
            )

    def exchange(self, request: object = None) -> Any:
        """The answer to `request`; with none, the worker's greeting."""
        try:
            if request:
                self._pipe.send(request)
            if not self._pipe.poll(commands.TIMEOUT_S):
                raise _Lost(f"pyslurm gave no answer in {commands.TIMEOUT_S} s")
            trouble, answer = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise _Lost("pyslurm's process ended") from error
        if trouble:
            raise SlurmError(f"pyslurm failed: {trouble}")
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


_lock = threading.Lock()
_worker: _Worker | None = None


def enable() -> None:
    """Use pyslurm from now on, if it is installed and made for the cluster's release of Slurm. Logs which it is."""
    global _worker
    disable()
    try:
        _worker = _start()
    except (SlurmError, OSError) as error:
        log.info("using Slurm's commands: %s", error)


def disable() -> None:
    global _worker
    if _worker:
        _worker.stop()
    _worker = None


def call(name: str, *arguments: object) -> Any:
    """The answer of that function of native_queue or native_control. None: nothing was done, so use the command."""
    with _lock:
        try:
            return _worker.exchange((name, arguments)) if _worker else None
        except _Lost as error:
            disable()
            log.warning("using Slurm's commands from now on: %s", error)
            raise  # a change may have gone through, so it must not simply be made again


def _start() -> _Worker:
    if not importlib.util.find_spec("pyslurm"):
        raise SlurmError("pyslurm is not installed")
    try:
        release = cluster.read_config().version[:2]
    except SlurmError as error:
        raise SlurmError(f"cannot tell whether pyslurm matches the cluster: {error}") from error
    worker = _Worker()
    try:
        _greet(worker, release)
    except SlurmError:
        worker.stop()
        raise
    return worker


def _greet(worker: _Worker, release: tuple[int, ...]) -> None:
    try:
        version, can_read = worker.exchange()
    except SlurmError as error:
        raise SlurmError(f"pyslurm does not load ({error})") from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) != release:
        raise SlurmError(f"pyslurm {version} is not for the cluster's Slurm {'.'.join(f'{n:02}' for n in release)}")
    does = "read and change" if can_read else "change"
    log.info("using pyslurm %s to %s jobs, and Slurm's commands for the rest", version, does)
