"""The runs that are kept of one workload with one set of files, and which of their peaks still count."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from eaco_slurm.core.predict.records import Run
from eaco_slurm.core.predict.statistics import JUMP
from eaco_slurm.core.traits import Traits

RUNS_KEPT = 8
USUAL_READINGS = 16  # behind a run that does not say
RUNS_TO_FADE = 3  # that end well and far below a peak, after which it no longer counts
NEARLY_AS_LONG = 0.9


@dataclass(slots=True)
class WorkloadRuns:
    runs: dict[Hashable, Run] = field(default_factory=dict)  # by their source, oldest first
    died: Run | None = None  # of memory, with no run since that shows how much it needs
    ended_since_death: int = 0
    doubts: dict[Hashable, int] = field(default_factory=dict)  # the runs that spoke against each source's peak

    @property
    def latest(self) -> Run:
        return next(reversed(self.runs.values()))

    def add(self, run: Run, source: Hashable) -> None:
        self.runs.pop(source, None)
        self.doubts.pop(source, None)
        if run.out_of_memory:
            self.died, self.ended_since_death = run, 0
        elif has_ended_well(run):
            self._review_death(run)
            self._review_peaks(run)
        self.runs[source] = run
        if len(self.runs) > RUNS_KEPT:
            dropped = _least_telling(self.runs)
            del self.runs[dropped]
            self.doubts.pop(dropped, None)

    def _review_death(self, run: Run) -> None:
        """A shorter command may have ended before the point at which the other died, so one such run is not enough."""
        if self.died is None or run.util_pct is None:  # it was never measured alone
            return
        self.ended_since_death += 1
        went_higher = _peak_mib(run) > _peak_mib(self.died) * (1 + JUMP)
        if went_higher or _did_as_much(run, self.died) or self.ended_since_death >= RUNS_TO_FADE:
            self.died = None

    def _review_peaks(self, run: Run) -> None:
        for source, earlier in self.runs.items():
            if _peak_mib(earlier) <= _peak_mib(run) * (1 + JUMP):
                if self.doubts.get(source):  # a peak that comes back is no accident
                    self.doubts[source] = -RUNS_TO_FADE
            elif _speaks_against(run, earlier):
                self.doubts[source] = self.doubts.get(source, 0) + 1
                if self.doubts[source] >= RUNS_TO_FADE:
                    self.runs[source] = replace(earlier, peak_memory_mib=None)
                    del self.doubts[source]


def has_ended_well(run: Run) -> bool:
    return bool(run.runtime_s and run.peak_memory_mib) and not run.out_of_memory


def are_alike(one: Traits, other: Traits) -> bool:
    """Whether nothing is known or left open that could make their peaks differ. A plain run has no context."""
    same_context = one.context == other.context or not (one.context and other.context)
    return one.files == other.files and same_context and not (one.uncertain or other.uncertain)


def readings(run: Run) -> int:
    return (run.readings or USUAL_READINGS) if run.util_pct else 0


def _speaks_against(run: Run, earlier: Run) -> bool:
    """Whether `run` would have shown the peak of `earlier`, if the workload had it."""
    alike = are_alike(run.signature.traits, earlier.signature.traits)
    return alike and run.gpus <= earlier.gpus and _did_as_much(run, earlier)


def _did_as_much(run: Run, earlier: Run) -> bool:
    """The same command may run somewhat faster on another GPU. If it took far less, it resumed or gave up early."""
    one, other = run.signature, earlier.signature
    is_same = (one.exact, one.traits.exact_files) == (other.exact, other.traits.exact_files)
    if not earlier.runtime_s:
        return is_same
    return (run.runtime_s or 0) >= earlier.runtime_s * (0.5 if is_same else NEARLY_AS_LONG)


def _peak_mib(run: Run) -> float:
    return run.peak_memory_mib or 0


def _least_telling(runs: dict[Hashable, Run]) -> Hashable:
    """The oldest run that holds no peak worth keeping and is not among the best measured.

    The highest peak on the fewest GPUs is kept too, since no larger run vouches for that size. So is the latest run
    that ended well, which a sweep's running jobs would push out.
    """
    highest = max(reversed(runs), key=lambda source: _peak_mib(runs[source]))
    smallest = max(reversed(runs), key=lambda source: (-runs[source].gpus, _peak_mib(runs[source])))
    ended = max(reversed(runs), key=lambda source: has_ended_well(runs[source]))
    best = sorted(runs, key=lambda source: readings(runs[source]))[-RUNS_KEPT // 2 :]
    return next(source for source in runs if source not in (highest, smallest, ended, *best))
