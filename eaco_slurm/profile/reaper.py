"""A process that runs one command, and ends all that it started when it ends or when the reaper's stdin closes.

Launchers such as torchrun put their workers in sessions of their own, so no process group holds them all. The reaper
adopts every orphan instead. Its stdin closes even if `eaco profile` is killed outright.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_S = 3  # between SIGTERM and SIGKILL
POLL_S = 0.05
_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), *[ctypes.c_ulong(0)] * 3)
    asked_to_end: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: asked_to_end.append(number))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    while child.poll() is None and not asked_to_end and not select.select([sys.stdin], [], [], POLL_S)[0]:
        pass
    status = child.returncode or 0
    _end_descendants()
    return status if status >= 0 else 128 - status


def _end_descendants() -> None:
    _signal_all(signal.SIGTERM)
    deadline_s = time.monotonic() + GRACE_S
    with suppress(ChildProcessError):  # none is left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(POLL_S)
                if time.monotonic() > deadline_s:
                    _signal_all(signal.SIGKILL)


def _signal_all(number: int) -> None:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = children.pop(os.getpid(), [])
    for pid in family:
        family += children.pop(pid, [])
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
