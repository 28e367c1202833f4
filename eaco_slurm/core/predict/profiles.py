"""What the history knows of each workload running alone."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count

from eaco_slurm.core.model import Signature
from eaco_slurm.core.predict.recent import Recent
from eaco_slurm.core.predict.records import Run
from eaco_slurm.core.predict.statistics import JUMP
from eaco_slurm.core.predict.workload_runs import WorkloadRuns, are_alike, has_ended_well, readings
from eaco_slurm.core.traits import MAX_SKETCH, sketch_entries

ANSWERS_KEPT = 256  # for each user
NEAREST_AMONG = 200
LEAST_LIKENESS = 0.25  # the share of their words that two runs must have in common to be worth comparing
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
class _Workload(WorkloadRuns):
    version: int = 0
    profiles: dict[tuple[int, str, bool], tuple[tuple[int, ...], Profile | None]] = field(default_factory=dict)


class Profiles:
    def __init__(self) -> None:
        self._workloads: Recent[_Workload] = Recent()  # by the digests of the workload and of its files
        self._versions = count()
        # Every waiting job asks in every pass. These hold until the user's next run is learnt.
        self._answers: dict[str, dict[tuple[Signature, int, str], Profile | None]] = {}

    def learn(self, run: Run, source: Hashable) -> None:
        """Add a run, in place of what the same `source`, a job that was still running, said before."""
        signature = run.signature
        if signature.workload and (run.peak_memory_mib or run.util_pct or run.out_of_memory):
            key = signature.workload, signature.traits.files
            known = self._workloads.renew(signature.user, key, _Workload())
            known.add(run, source)
            known.version = next(self._versions)
            self._answers.pop(signature.user, None)

    def find(self, signature: Signature, gpus: int, model: str = "") -> Profile | None:
        answers, question = self._answers.setdefault(signature.user, {}), (signature, gpus, model)
        if question not in answers:
            if len(answers) >= ANSWERS_KEPT:
                answers.clear()
            answers[question] = self._find(signature, gpus, model)
        return answers[question]

    def _find(self, signature: Signature, gpus: int, model: str) -> Profile | None:
        """Runs with other files never count. Those with unknown files count until one of its own has ended well."""
        own, *doubtful = self._sources(signature)
        if self.has_died(signature):
            return None
        is_sure = own is not None and any(_vouches(run, signature, gpus) for run in own.runs.values())
        used = [known for known in ([own] if is_sure else [*reversed(doubtful), own]) if known]
        if not used:
            return None
        # The cache belongs to the closest source, and holds while none of them has changed.
        versions = tuple(known.version for known in used)
        cached = used[-1].profiles.get((gpus, model, is_sure))
        if cached is None or cached[0] != versions:
            runs = [run for known in used for run in known.runs.values()]
            cached = used[-1].profiles[gpus, model, is_sure] = versions, _profile(runs, gpus, model, is_sure=is_sure)
        return cached[1]

    def has_died(self, signature: Signature) -> bool:
        """Whether it ran out of memory in company, and has not shown its true peak since."""
        closest = next(filter(None, self._sources(signature)), None)
        return closest is not None and closest.died is not None

    def latest_size(self, signature: Signature) -> int | None:
        closest = next(filter(None, self._sources(signature)), None)
        return closest.latest.gpus if closest else None

    def nearest(self, signature: Signature) -> str:
        """The sketch that has most in common with this one, among the user's latest workloads."""
        mine = sketch_entries(signature.traits.sketch[:MAX_SKETCH])
        if not mine:
            return ""

        def likeness(sketch: str) -> float:
            theirs = sketch_entries(sketch)
            return len(mine & theirs) / len(mine | theirs)

        latest = self._workloads.newest(signature.user, NEAREST_AMONG)
        sketch = max((known.latest.signature.traits.sketch for known in latest), key=likeness, default="")
        return sketch if likeness(sketch) >= LEAST_LIKENESS else ""

    def _sources(self, signature: Signature) -> list[_Workload | None]:
        """The runs with its own files, then the plain runs of its command, then those under its former digest."""
        traits = signature.traits
        keys = dict.fromkeys([(signature.workload, traits.files), (signature.workload, ""), (traits.former, "")])
        return [self._workloads.get(signature.user, key) for key in keys]


def _vouches(run: Run, signature: Signature, gpus: int) -> bool:
    return has_ended_well(run) and run.gpus <= gpus and are_alike(run.signature.traits, signature.traits)


def _profile(runs: list[Run], gpus: int, model: str, *, is_sure: bool) -> Profile | None:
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
        readings=min(sum(map(readings, timed or usual)), MOST_READINGS) if alike else 1,
        checkpoint_s=_checkpoint_s(runs),
        peak_is_sure=is_sure,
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


def _mean(values: Iterable[tuple[float | None, Run]]) -> float | None:
    known = [(value, readings(run)) for value, run in values if value is not None]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
