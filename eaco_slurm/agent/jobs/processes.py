"""Whose process is this? Answered from the parts of /proc that only root can shape, and that never block."""

import os
import re
import signal
from collections import defaultdict
from collections.abc import Collection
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
# What Slurm freezes of a step, by the version of cgroups. It keeps slurmstepd outside.
_STEP_CGROUPS = {
    1: re.compile(rb"^\d+:freezer:(/slurm[^/\n]*/uid_\d+/job_\d+/step_\w+)(?:/|$)", re.MULTILINE),
    2: re.compile(rb"^0::(/system\.slice/(?:[^/\n]+_)?slurmstepd\.scope/\w+/step_\w+/user)(?:/|$)", re.MULTILINE),
}
_PENDING = re.compile(rb"\nShdPnd:\t([0-9a-f]+)")
_STARTED_FIELD = 19  # of `stat`, counted from the state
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


@dataclass(frozen=True, slots=True)
class Activity:
    started: int  # in clock ticks since the boot
    stopped: bool
    stop_pending: bool
    blocked: bool  # within the kernel, as on a file system or in vfork

    @property
    def is_halted(self) -> bool:
        """Whether it will run none of its own code until it is continued."""
        return self.stopped or (self.blocked and self.stop_pending)


@dataclass(frozen=True, slots=True)
class StepCgroup:
    version: int
    path: str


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

    def activity(self, pid: int) -> Activity | None:
        fields = self._read(pid, "stat").rpartition(b") ")[2].split()
        pending = _PENDING.search(self._read(pid, "status"))
        if not (fields and pending) or fields[0] in b"ZX":
            return None
        stop_pending = bool(int(pending[1], 16) >> (signal.SIGSTOP - 1) & 1)
        return Activity(int(fields[_STARTED_FIELD]), fields[0] in b"Tt", stop_pending, blocked=fields[0] == b"D")

    def whole_job(self, job: int, known: Collection[int]) -> dict[int, StepCgroup | None]:
        """Every process of a job but its slurmstepds, parents first, each with the cgroup by which it can be frozen.

        `known` are processes of the job that may have lost their parents.
        """
        children: dict[int, list[Status]] = defaultdict(list)
        living = {status.pid for status in self._everyone}
        for status in self._everyone:
            children[status.parent if status.parent in living else 0].append(status)
        found: dict[int, StepCgroup | None] = {}
        with_slurmstepd: set[StepCgroup | None] = set()
        queue: list[tuple[Status, int | None]] = [(status, None) for status in children[0]]
        for status, owner in queue:
            cgroups, step = self._read(status.pid, "cgroup"), self._step(status)
            if named := _JOB_CGROUP.search(cgroups):
                owner = int(named[1])
            elif owner is None and step:
                owner = step[0]
            elif status.pid in known:
                owner = job
            if status.name == b"slurmstepd" and status.user.uid == 0:
                with_slurmstepd.add(_step_cgroup(cgroups))
            elif owner == job:
                found[status.pid] = _step_cgroup(cgroups)
            queue += [(child, owner) for child in children[status.pid]]
        found.pop(os.getpid(), None)  # an agent that was started from within a job must stay awake to thaw it
        spared = with_slurmstepd | {_step_cgroup(self._read(os.getpid(), "cgroup"))}
        return {pid: None if cgroup in spared else cgroup for pid, cgroup in found.items()}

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
    def _everyone(self) -> list[Status]:
        pids = [int(entry.name) for entry in os.scandir(self._root) if entry.name.isdigit()]
        return [status for pid in sorted(pids, reverse=True) if (status := self.status(pid))]

    @cached_property
    def _batch_scripts(self) -> dict[int, int]:
        everyone = self._everyone
        jobs = {status.pid: step[0] for status in everyone if (step := self._step(status)) and step[1] == b"batch"}
        return {jobs[status.parent]: status.pid for status in everyone if status.parent in jobs}

    def _read(self, pid: int, name: str) -> bytes:
        try:
            with open(f"{self._root}/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (Path doubles the cost)
                return file.read()
        except OSError:
            return b""


def _step_cgroup(cgroups: bytes) -> StepCgroup | None:
    for version, pattern in _STEP_CGROUPS.items():
        if found := pattern.search(cgroups):
            return StepCgroup(version, os.fsdecode(found[1]))
    return None
