"""What the policy answers. Every action and refusal carries its reason, in words for the job's owner."""

from dataclasses import dataclass

from eaco_slurm.core.model import Gpu


@dataclass(frozen=True, slots=True)
class Refusal:
    gpus: tuple[Gpu, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class Place:
    job: str
    gpus: tuple[Gpu, ...]
    reason: str
    hosts: tuple[str, ...] = ()  # the jobs that it joins
    slowdown: float = 1.0  # predicted
    refused: tuple[Refusal, ...] = ()  # the best few candidates that it did not get


@dataclass(frozen=True, slots=True)
class Wait:
    """Keep the job from starting for now, though there may be room: a sweep waits for its first task's readings."""

    job: str
    reason: str


@dataclass(frozen=True, slots=True)
class Queue:
    """There is no place for the job now. It waits as submitted."""

    job: str
    reason: str
    refused: tuple[Refusal, ...] = ()


@dataclass(frozen=True, slots=True)
class Pause:
    job: str
    reason: str


@dataclass(frozen=True, slots=True)
class Resume:
    job: str
    reason: str


@dataclass(frozen=True, slots=True)
class Restart:
    """Take the job off its GPUs. It comes back as a waiting job with the same id."""

    job: str
    reason: str
    at_checkpoint: bool = False  # ask for a checkpoint first; false when one was just written, or none is needed


Action = Place | Wait | Queue | Pause | Resume | Restart
