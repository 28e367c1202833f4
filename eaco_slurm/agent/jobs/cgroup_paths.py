"""Where Slurm puts a job's cgroups, as /proc/PID/cgroup shows them.

    v1   /slurm[_NODE]/uid_UID/job_JOB/step_STEP/...
    v2   /SLICE/[NODE_]slurmstepd.scope/job_JOB/step_STEP/user/...

Since Slurm 26.05, v2 has the job's SLUID in place of `job_JOB`. SLICE is `CgroupSlice`, by default system.slice.
Where slurmd runs in a container, that container's own cgroup comes first.
"""

import os
import re
from dataclasses import dataclass

_V1_JOB = rb"/slurm[^/\n]*/uid_\d+/job_"
_V2_SCOPE = rb"/(?:[^/\n]+_)?slurmstepd\.scope/"
# With only slices above it, since users may name cgroups as they like below their own systemd service.
_NUMBERED = re.compile(
    rb"^\d+:[^:\n]*:(?:%b|(?:/[^/\n]+\.slice)+%bjob_)(\d+)(?:/|$)" % (_V1_JOB, _V2_SCOPE), re.MULTILINE
)
_JOB = re.compile(rb"^\d+:[^:\n]*:([^\n]*?(?:%b\d+|%b(?:job_\d+|s\w{13})))(?:/|$)" % (_V1_JOB, _V2_SCOPE), re.MULTILINE)
# What Slurm freezes of a step, by the version of cgroups. It keeps slurmstepd outside.
_STEPS = {
    1: re.compile(rb"^\d+:freezer:([^\n]*?%b\d+/step_[\w+]+)(?:/|$)" % _V1_JOB, re.MULTILINE),
    2: re.compile(rb"^0::([^\n]*?%b\w+/step_[\w+]+/user)(?:/|$)" % _V2_SCOPE, re.MULTILINE),
}


@dataclass(frozen=True, slots=True)
class StepCgroup:
    version: int
    path: str


def job_number(cgroups: bytes) -> int | None:
    """Only from a path that nobody but root can have made."""
    found = _NUMBERED.search(cgroups)
    return int(found[1]) if found else None


def job_paths(cgroups: bytes) -> list[bytes]:
    """Those that look like a job's. One proves nothing until that job's slurmstepd is found in it."""
    return _JOB.findall(cgroups)


def step(cgroups: bytes) -> StepCgroup | None:
    for version, pattern in _STEPS.items():
        if found := pattern.search(cgroups):
            return StepCgroup(version, os.fsdecode(found[1]))
    return None
