"""The desired state: the daemon's reply to a node's samples. What it does not name, the agent restores.

Each order holds for a length of time from the reply, so that the two hosts' clocks need not agree.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Freeze:
    job: int  # Slurm's raw numeric id
    for_s: float


@dataclass(frozen=True, slots=True)
class Lock:
    """It ends early once any of its jobs has left the GPU, or another has come."""

    slot: int
    jobs: tuple[int, ...]
    clock_mhz: int
    for_s: float


@dataclass(frozen=True, slots=True)
class PowerLimit:
    slot: int
    limit_w: float
    for_s: float


@dataclass(frozen=True, slots=True)
class Desired:
    freezes: tuple[Freeze, ...] = ()
    locks: tuple[Lock, ...] = ()
    limits: tuple[PowerLimit, ...] = ()


@dataclass(frozen=True, slots=True)
class Reply:
    dropped: int = 0  # readings that cannot be true
    desired: Desired | None = None  # None from a daemon that gives no orders, or none yet
