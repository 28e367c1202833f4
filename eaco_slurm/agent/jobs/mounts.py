"""What a process has mounted where, for a path that a container and its node name differently."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class Mount(NamedTuple):
    device: bytes
    root: PurePosixPath  # the folder of its file system that it shows
    point: PurePosixPath


class Mounts:
    def __init__(self, pid: int | str) -> None:
        """Raises OSError."""
        rows = (line.split(b" ") for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines())
        self._mounts = [Mount(row[2], _path(row[3]), _path(row[4])) for row in rows]

    def holding(self, path: str) -> Mount | None:
        """The deepest, and of those the last, which hides the others."""
        above = [mount for mount in reversed(self._mounts) if PurePosixPath(path).is_relative_to(mount.point)]
        return max(above, key=lambda mount: len(mount.point.parts), default=None)

    def name_for(self, path: str, seen_by: "Mounts") -> str | None:
        """Its own path to the file that another process calls `path`. None if it has none."""
        if not (theirs := seen_by.holding(path)):
            return None
        within = theirs.root / PurePosixPath(path).relative_to(theirs.point)
        names = []
        for mount in self._mounts:
            if mount.device == theirs.device and within.is_relative_to(mount.root):
                name = str(mount.point / within.relative_to(mount.root))
                if self.holding(name) == mount:
                    names.append(name)
        return path if path in names else next(iter(names), None)


def namespace(pid: int) -> int | None:
    try:
        return Path(f"/proc/{pid}/ns/mnt").stat().st_ino
    except OSError:
        return None


def path_on_node(path: str, identity: tuple[int, int], pid: int) -> str | None:
    """The node's name for a file that a process has open as `path`. None if only its container can reach it."""
    if _identity(path) == identity or _identity(f"/proc/{pid}/root{path}") != identity:
        return path  # also where it was opened before the container was entered
    try:
        return Mounts(1).name_for(path, seen_by=Mounts(pid))  # the agent may have a /tmp of its own
    except OSError:
        return path


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _path(field: bytes) -> PurePosixPath:
    return PurePosixPath(os.fsdecode(_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), field)))
