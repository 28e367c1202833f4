"""Starts the process in which pyslurm runs, if pyslurm fits the cluster, and carries calls there.

pyslurm has a process of its own because it holds the GIL for as long as slurmctld takes to answer, which would stall
the API, and because libslurm exits on errors such as a missing slurm.conf.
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

from eaco_slurm.slurm import commands
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.read import cluster

log = logging.getLogger(__name__)


class _Lost(SlurmError):
    """The worker has ended or hangs."""


class Client:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pipe, theirs = Pipe()
        with theirs:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "eaco_slurm.slurm.pyslurm.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"SLURM_BITSTR_LEN": "0"},  # or a long list of array tasks is cut short
                start_new_session=True,  # Ctrl-C is for the daemon, which finishes its cycle first
            )

    def greet(self, release: tuple[int, ...]) -> None:
        """Fails unless pyslurm loads and is made for that release of Slurm."""
        try:
            version, can_read = self._exchange(None)
        except SlurmError as error:
            raise SlurmError(f"pyslurm does not load ({error})") from error
        if tuple(map(int, re.findall(r"\d+", version)[:2])) != release:
            wanted = ".".join(f"{number:02}" for number in release)
            raise SlurmError(f"pyslurm {version} is not for the cluster's Slurm {wanted}")
        does = "read and change" if can_read else "change"
        log.info("using pyslurm %s to %s jobs, and Slurm's commands for the rest", version, does)

    def call(self, name: str, arguments: tuple[object, ...]) -> Any:
        with self._lock:
            try:
                return None if self._pipe.closed else self._exchange((name, arguments))
            except _Lost as error:
                self.close()
                log.warning("using Slurm's commands from now on: %s", error)
                raise  # a change may have gone through, so it must not simply be made again

    def close(self) -> None:
        self._worker.kill()
        self._worker.wait()
        self._pipe.close()

    def _exchange(self, request: object) -> Any:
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


def connect() -> Client | None:
    """Logs which way Slurm will be reached, and why."""
    client = None
    try:
        if not importlib.util.find_spec("pyslurm"):
            raise SlurmError("pyslurm is not installed")
        release = _release()
        client = Client()
        client.greet(release)
    except (SlurmError, OSError) as error:
        log.info("using Slurm's commands: %s", error)
        if client:
            client.close()
        return None
    return client


def _release() -> tuple[int, ...]:
    try:
        return cluster.read_config().version[:2]
    except SlurmError as error:
        raise SlurmError(f"cannot tell whether pyslurm matches the cluster: {error}") from error
