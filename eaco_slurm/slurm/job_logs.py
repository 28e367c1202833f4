"""A job's logs, for the epilog. That runs as root, so a child with the owner's rights alone touches them."""

import json
import os
import pwd
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

TAIL_BYTES = 128 * 1024  # torchrun prints a traceback for each rank, and then its own
TIMEOUT_S = 3  # for each file
CLOCK_SKEW_S = 60  # of a file server

# Arguments: the file, the time before which it is an earlier job's, the bytes to pass over, and the most to read.
_READ = '[ -f "$1" ] && [ "$(stat -Lc %Y "$1")" -ge "$2" ] && size=$(stat -Lc %s "$1") || exit 0\n'
_READ += 'new=$((size < $3 ? size : size - $3)); exec tail -c $((new < $4 ? new : $4)) "$1"'
# Arguments: the file and the line. A progress bar leaves its own line open.
_APPEND = '[ -f "$1" ] || exit 0\n{ [ -z "$(tail -c 1 "$1")" ] || echo; printf "%s\\n" "$2"; } >>"$1"'


def take_marks(state_dir: str, raw_id: int) -> dict[str, int]:
    """The logs that the node's agent has found, each with the bytes after which the job still worked on a GPU."""
    file, marks = Path(state_dir, "logs", str(raw_id)), {}
    with suppress(OSError, ValueError):  # there may be no agent
        marks = json.loads(file.read_bytes())
        file.unlink()
    return marks


class JobLogs:
    def __init__(self, uid: int, gid: int, paths: Sequence[str], outlived: Mapping[str, int]) -> None:
        self._uid, self._gid, self._paths, self._outlived = uid, gid, paths, outlived

    def ends(self, since_s: int, whole: bool) -> list[str]:
        """The end of each log that has been written since then. Unless `whole`, only what the job did not outlive."""
        ends = []
        for path in dict.fromkeys([*map(self._as_agent_names_it, self._paths), *self._outlived]):
            passed = 0 if whole else self._outlived.get(path, 0)
            end = self._as_owner(_READ, path, str(since_s - CLOCK_SKEW_S), str(passed), str(TAIL_BYTES))
            ends.append(end.decode(errors="replace"))
        return ends

    def append(self, line: str) -> None:
        if self._paths:
            self._as_owner(_APPEND, self._paths[0], line)

    def _as_agent_names_it(self, path: str) -> str:
        if not self._outlived or path in self._outlived:
            return path
        return os.fsdecode(self._as_owner('exec realpath "$1"', path)).removesuffix("\n") or path

    def _as_owner(self, script: str, *arguments: str) -> bytes:
        """The script's output. Nothing if it takes too long: a child that hangs on a file system is left behind."""
        is_root = os.geteuid() == 0
        child = subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            user=self._uid,
            group=self._gid,
            extra_groups=self._groups() if is_root else None,
        )
        try:
            return child.communicate(timeout=TIMEOUT_S)[0]
        except subprocess.TimeoutExpired:
            child.kill()
            return b""

    def _groups(self) -> list[int]:
        with suppress(KeyError):
            return os.getgrouplist(pwd.getpwuid(self._uid).pw_name, self._gid)
        return []
