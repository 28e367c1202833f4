"""Whether a process stands still, by a signal or by its cgroup."""

import re
from pathlib import Path


def freezer_of(pid: int) -> str | None:
    """The file that says whether its step is frozen. None outside Slurm's cgroups."""
    cgroups = _read(f"/proc/{pid}/cgroup").decode()
    files = [f"/sys/fs/cgroup{path}/cgroup.events" for path in re.findall(r"(?m)^0::(.*/step_.*)", cgroups)]
    files += [f"/sys/fs/cgroup/freezer{path}/freezer.state" for path in re.findall(r":freezer:(.*/step_.*)", cgroups)]
    return next((file for file in files if Path(file).exists()), None)


def is_halted(pid: int, freezer: str | None) -> bool:
    if freezer and re.search(rb"frozen 1|FROZEN", _read(freezer)):
        return True
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith((b"T", b"t"))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (twice as fast as through Path)
            return file.read(4096)
    except OSError:
        return b""
