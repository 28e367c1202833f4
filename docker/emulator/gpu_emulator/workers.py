"""A launcher like torchrun: each worker has a session of its own, so no signal to a process group reaches it."""

import os
import signal
import sys
from contextlib import suppress

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}


def launch(count: int) -> int:
    """Returns in each worker, with its rank. The launcher waits for them and exits."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # until the launcher knows all its workers
    workers = set()
    for rank in range(count):
        pid = os.fork()
        if pid == 0:
            os.setsid()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
            return rank
        workers.add(pid)
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: _signal_all(workers, received))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    sys.exit(_wait_for(workers))


def _wait_for(workers: set[int]) -> int:
    """The launcher's exit status. A worker that fails ends the others."""
    exit_status = 0
    while workers:
        pid, status = os.wait()
        workers.discard(pid)
        if status:
            exit_status = 1
            _signal_all(workers, signal.SIGTERM)
    return exit_status


def _signal_all(workers: set[int], number: int) -> None:
    for pid in workers:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
