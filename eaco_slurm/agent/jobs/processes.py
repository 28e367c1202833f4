"""Whose process is this? Answered from the parts of /proc that only root can shape, and that never block."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

_STATUS = re.compile(
    rb"Name:\t([^\n]*)\n.*?\nState:\t(.).*?\nPPid:\t(\d+).*?\nUid:\t(\d+).*?\nGid:\t(\d+).*?\nGroups:([^\n]*)",
    re.DOTALL,
)
# From the root, because users may name cgroups as they like below their own systemd slice.
_JOB_CGROUP = re.compile(
    rb"^\d+:[^:\n]*:/(?:slurm[^/\n]*/uid_\d+|system\.slice/(?:[^/\n]+_)?slurmstepd\.scope)/job_(\d+)(?:/|$)",
    re.MULTILINE,
)
_STEP_TITLE = re.compile(rb"slurmstepd: \[(\d+)\.(\w+)[^]\0]*\][\0 ]*")


@dataclass(frozen=True, slots=True)
class User:
    uid: int
    gid: int
    groups: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Status:
    pid: int
    name: bytes
    stopped: bool
    parent: int
    user: User  # the real ids, which a setuid program does not change


@dataclass(frozen=True, slots=True)
class Member:
    """A process of a job."""

    pid: int
    job: int
    user: User
    kin: tuple[int, ...]  # where to look for its log: itself, its user's ancestors, then the batch script


class Gone(Exception):
    """The process, or one that leads to its job, has exited."""


class ProcessTable:
    """The processes at about one moment."""

    def __init__(self, root: str = "/proc") -> None:
        self._root = root

    def status(self, pid: int) -> Status | None:
        found = _STATUS.match(self._read(pid, "status"))
        if not found or found[2] in b"ZX":
            return None
        name, state, parent, uid, gid, groups = found.groups()
        user = User(int(uid), int(gid), tuple(map(int, groups.split())))
        return Status(pid, name, stopped=state in b"Tt", parent=int(parent), user=user)

    def member(self, pid: int) -> Member | None:
        """None for a process of no job. Raises Gone."""
        cgroup = _JOB_CGROUP.search(self._read(pid, "cgroup"))
        line = self._lineage(pid)
        steps = [(depth, found) for depth, status in enumerate(line) if (found := self._step(status))]
        # The outermost, since whatever runs below it is the job's own doing.
        if steps:
            depth, (job, step) = steps[-1]
        elif cgroup:
            depth, step = len(line), b""
        else:
            return None
        if cgroup:
            job = int(cgroup[1])
        kin = [status.pid for status in line[:depth] if status.user.uid == line[0].user.uid]
        if step != b"batch" and job in self._batch_scripts:
            kin.append(self._batch_scripts[job])
        return Member(pid, job, line[0].user, tuple(kin))

    def _lineage(self, pid: int) -> list[Status]:
        line: list[Status] = []
        while not line or (pid > 1 and all(status.pid != pid for status in line)):
            if not (status := self.status(pid)):
                raise Gone
            line.append(status)
            pid = status.parent
        return line

    def _step(self, status: Status) -> tuple[int, bytes] | None:
        """The job and step that this process serves, if it is a real slurmstepd."""
        if status.name != b"slurmstepd" or status.user.uid != 0:
            return None
        title = _STEP_TITLE.fullmatch(self._read(status.pid, "cmdline"))
        return (int(title[1]), title[2]) if title else None

    @cached_property
    def _batch_scripts(self) -> dict[int, int]:
        pids = [int(entry.name) for entry in os.scandir(self._root) if entry.name.isdigit()]
        everyone = [status for pid in sorted(pids, reverse=True) if (status := self.status(pid))]
        jobs = {status.pid: step[0] for status in everyone if (step := self._step(status)) and step[1] == b"batch"}
        return {jobs[status.parent]: status.pid for status in everyone if status.parent in jobs}

    def _read(self, pid: int, name: str) -> bytes:
        try:
            with open(f"{self._root}/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (Path doubles the cost)
                return file.read()
        except OSError:
            return b""
