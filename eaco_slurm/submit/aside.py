"""Runs a function in a child process, for no longer than it is given.

A thread would not do: `exec` waits for all threads to die, and one in a call to a hung file system may never.
"""

import marshal
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

_MAX_DESCRIPTOR = 1024


class Aside:
    def __init__(self, work: Callable[[], Any]) -> None:
        """Starts at once. `work` returns plain values."""
        self._child = 0
        with suppress(OSError):  # at a limit on processes or on open files
            self._reader, writer = os.pipe()
            try:
                self._child = os.fork()
                if not self._child:
                    _serve(work, writer)
            finally:
                os.close(writer)

    def result(self, timeout_s: float) -> Any:
        """None if the work failed or took too long."""
        if not self._child:
            return None
        deadline, answer, has_ended = time.monotonic() + timeout_s, b"", False
        poll = select.poll()
        poll.register(self._reader)
        while not has_ended and poll.poll(max(deadline - time.monotonic(), 0) * 1000):
            chunk = os.read(self._reader, 1 << 16)
            answer, has_ended = answer + chunk, not chunk
        os.close(self._reader)
        with suppress(OSError):  # a caller that ignores SIGCHLD leaves no child to wait for
            if not has_ended:
                os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0 if has_ended else os.WNOHANG)
        return marshal.loads(answer) if has_ended and answer else None


def _serve(work: Callable[[], Any], writer: int) -> NoReturn:
    try:
        # If it hangs, it must not hold open the pipe from which a caller reads the job's id.
        os.closerange(0, writer)
        os.closerange(writer + 1, _MAX_DESCRIPTOR)
        with open(writer, "wb") as pipe:
            pipe.write(marshal.dumps(work()))
    finally:
        os._exit(0)
