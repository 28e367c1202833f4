"""What the history knows of each workload running alone."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from eaco_slurm.core.model import Signature
from eaco_slurm.core.predict.recent import Recent
from eaco_slurm.core.predict.records import Run
from eaco_slurm.core.predict.statistics import JUMP

RUNS_KEPT = 8
USUAL_READINGS = 16  # behind a run that does not say
MOST_READINGS = 300  # that the past can weigh, since no two runs are quite alike


@dataclass(frozen=True, slots=True)
class Profile:
    runs: int
    model: str
    util_pct: float
    peak_memory_mib: float
    power_w: float | None
    speed: float | None  # only from runs of the same size on the same GPU model
    readings: int
    checkpoint_s: float | None  # the work between the checkpoints that its runs write unasked
    peak_is_sure: bool = True  # a run that vouches for this job's memory has ended well


@dataclass(slots=True)
class _Workload:
    runs: dict[Hashable, Run] = field(default_factory=dict)  # by their source, oldest first
    profiles: dict[tuple[int, str], Profile | None] = field(default_factory=dict)  # by size and GPU model


class Profiles:
    def __init__(self) -> None:
        self._workloads: Recent[_Workload] = Recent()

    def learn(self, run: Run, source: Hashable) -> None:
        """Add a run, in place of what the same `source`, a job that was still running, said before."""
        if not run.signature.workload or not (run.peak_memory_mib or run.util_pct):
            return
        known = self._workloads.renew(run.signature.user, run.signature.workload, _Workload())
        known.runs.pop(source, None)
        known.runs[source] = run
        if len(known.runs) > RUNS_KEPT:
            del known.runs[_least_telling(known.runs)]
        known.profiles.clear()

    def find(self, signature: Signature, gpus: int, model: str = "") -> Profile | None:
        known = self._workloads.get(signature.user, signature.workload)
        if known is None:
            return None
        if (gpus, model) not in known.profiles:
            known.profiles[gpus, model] = _profile(list(known.runs.values()), gpus, model)
        return known.profiles[gpus, model]

    def latest_size(self, signature: Signature) -> int | None:
        known = self._workloads.get(signature.user, signature.workload)
        return next(reversed(known.runs.values())).gpus if known else None


def _least_telling(runs: dict[Hashable, Run]) -> Hashable:
    """The oldest run that holds no peak worth keeping and is not among the best measured.

    The highest peak on the fewest GPUs is kept too, since no larger run vouches for that size.
    """
    highest = max(reversed(runs), key=lambda source: runs[source].peak_memory_mib or 0)
    smallest = max(reversed(runs), key=lambda source: (-runs[source].gpus, runs[source].peak_memory_mib or 0))
    best = sorted(runs, key=lambda source: _readings(runs[source]))[-RUNS_KEPT // 2 :]
    return next(source for source in runs if source not in (highest, smallest, *best))


def _profile(runs: list[Run], gpus: int, model: str) -> Profile | None:
    # Spread over more GPUs, a job needs no more memory on each; on fewer it may.
    peak_mib = max((run.peak_memory_mib or 0 for run in runs if run.gpus <= gpus), default=0)
    measured = [run for run in runs if run.util_pct]
    if not peak_mib or not measured:
        return None
    alike = [run for run in measured if run.gpus == gpus and (run.model == model or not (run.model and model))]
    usual = _majority(alike or measured)
    timed = [run for run in usual if run.speed] if alike else []
    return Profile(
        runs=len(runs),
        model=usual[-1].model,
        util_pct=_mean((run.util_pct, run) for run in usual) or 0.0,
        peak_memory_mib=peak_mib,
        power_w=_mean((run.power_w, run) for run in usual),
        speed=_mean((run.speed, run) for run in timed),
        readings=min(sum(map(_readings, timed or usual)), MOST_READINGS) if alike else 1,
        checkpoint_s=_checkpoint_s(runs),
    )


def _checkpoint_s(runs: list[Run]) -> float | None:
    """The latest interval, unless a run since has gone on for twice as long without a checkpoint."""
    longest_without_s = 0.0
    for run in reversed(runs):
        if run.checkpoint_s:
            return run.checkpoint_s if longest_without_s < 2 * run.checkpoint_s else None
        longest_without_s = max(longest_without_s, run.runtime_s or 0.0)
    return None


def _majority(runs: list[Run]) -> list[Run]:
    """The largest group of runs that agree, the latest among equals: one odd run must not blur the rest."""
    return max(([other for other in runs if _agree(run, other)] for run in reversed(runs)), key=len)


def _agree(one: Run, other: Run) -> bool:
    pairs = (one.speed, other.speed), (one.util_pct, other.util_pct)
    return all(abs(a - b) <= JUMP * max(a, b) for a, b in pairs if a and b)


def _readings(run: Run) -> int:
    return (run.readings or USUAL_READINGS) if run.util_pct else 0


def _mean(values: Iterable[tuple[float | None, Run]]) -> float | None:
    known = [(value, _readings(run)) for value, run in values if value is not None]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
