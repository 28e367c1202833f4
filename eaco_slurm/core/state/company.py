"""Whom each job was last seen with, so that the history can learn from its death after it has left its GPUs."""

from typing import NamedTuple

from eaco_slurm.core.predict.recent import Recent
from eaco_slurm.core.predict.records import Member, Outcome, Run
from eaco_slurm.core.reasons import Code
from eaco_slurm.core.state.job import TrackedJob
from eaco_slurm.core.state.occupancy import Occupancy, distinct


class Company(NamedTuple):
    own: Member
    run: Run
    on_gpus: tuple[Member, ...]
    on_nodes: tuple[Member, ...]

    def lessons(self, cause: Code, now_s: float) -> list[Run | Outcome]:
        """What follows if the job has died of this company."""
        model = self.run.model
        if cause is Code.OUT_OF_MEMORY:
            full = Outcome((self.own, *self.on_gpus), model, 1.0, None, failed=True, time_s=now_s)
            seen = self.run
            died = Run(seen.signature, seen.gpus, model, peak_memory_mib=seen.peak_memory_mib, out_of_memory=True)
            return [died, full] if self.on_gpus else [died]
        met = self.own, *self.on_nodes
        return [Outcome(met, model, 1.0, None, failed=True, clashed=True, time_s=now_s)] if self.on_nodes else []


class Companies:
    def __init__(self, occupancy: Occupancy) -> None:
        self._occupancy = occupancy
        self._last: Recent[list[Company]] = Recent()

    def note(self, tracked: TrackedJob) -> None:
        occupancy = self._occupancy
        nodes = dict.fromkeys(gpu.node for gpu in tracked.gpus)
        on_nodes = distinct(other for node in nodes for other in occupancy.jobs_on(node) if other is not tracked)
        if on_nodes and tracked.job.shares:
            on_gpus = tuple(map(_member, occupancy.neighbours(tracked)))
            company = Company(_member(tracked), tracked.to_run(), on_gpus, tuple(map(_member, on_nodes)))
            self._last.renew("", tracked.job.id, [])[:] = [company]

    def take(self, job_id: str) -> Company | None:
        known = self._last.get("", job_id)
        return known.pop() if known else None


def _member(tracked: TrackedJob) -> Member:
    return Member(tracked.job.id, tracked.job.signature, tracked.util_pct or 0.0, None)
