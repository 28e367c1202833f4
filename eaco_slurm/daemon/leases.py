"""Keeps a lease on the jobs that must not start yet, and ends every other."""

import re
from collections.abc import Iterable
from functools import partial

from eaco_slurm.daemon.hands import Hands
from eaco_slurm.daemon.lineup import Lineup
from eaco_slurm.daemon.survey import World
from eaco_slurm.slurm import changes
from eaco_slurm.slurm.formats.note import Step
from eaco_slurm.slurm.job import QueuedJob

YOUNG_S = 600
MAX_STANDBY = 16  # jobs about to be free to start, whose leases are renewed meanwhile


class Leases:
    """For one cycle."""

    def __init__(self, world: World, hands: Hands, lease_s: float) -> None:
        self.new: set[int] = set()  # raw ids of jobs whose lease this cycle's look at Slurm does not show
        self._world, self._hands, self._lease_s = world, hands, lease_s

    def keep_if_young(self, job: QueuedJob) -> None:
        """Where limits are enforced a lease wipes a job's age, and a chance to share is not worth that."""
        if job.is_deferred_by_eaco or job.dependency or self._world.now_s - job.eligible_s < YOUNG_S:
            self.keep(job)

    def keep(self, job: QueuedJob, spare_updates: float = 0) -> bool:
        """Whether the job is sure not to start for a while. `spare_updates` are left for other work."""
        now_s = self._world.now_s
        if job.eligible_s - now_s > self._lease_s / 2:
            return True
        until_s = int(max(now_s, job.begin_s) + self._lease_s)
        if job.deadline_s and until_s + self._lease_s + 60 * (job.limit_min or 1) > job.deadline_s:
            return False  # Slurm would cancel it
        if not self._hands.can_afford(1 + spare_updates):
            return False
        if not job.is_deferred_by_eaco or job.eligible_s <= now_s:
            self.new.add(job.raw_id)
        return self._hands.change(job, "defer", partial(changes.lease, job, until_s))

    def end(self, job: QueuedJob) -> None:
        is_deferred = job.is_deferred_by_eaco and job.eligible_s > self._world.now_s
        if (is_deferred or job.note.step is Step.RESTART) and self._hands.can_afford(1):
            self._hands.change(job, "let go of", partial(changes.hand_back, job))

    def stand_by(self, lineup: Lineup, throttled: Iterable[QueuedJob]) -> None:
        """Slurm starts a job the moment that its wait ends, so it needs its lease before then."""
        world = self._world
        waiting = {job.array_id or job.raw_id for job in world.jobs if job.is_waiting and len(job.tasks) <= 1}
        leaving = {job.array_id or job.raw_id for job in world.jobs if job.is_leaving}
        soon = []
        for job in (*throttled, *lineup.upcoming):
            mark, parents = job.marker, set(map(int, re.findall(r"[:]([0-9]+)", job.dependency)))
            placeable = mark and not (mark.exclusive or mark.no_lease) and job.note.step is not Step.RELEASED
            is_near = job.begin_s - world.now_s <= self._lease_s / 2 and not parents & waiting
            if placeable and is_near and job.reason != "DependencyNeverSatisfied":
                soon.append((leaving.isdisjoint({job.array_id or 0, *parents}), job))
        for _, job in sorted(soon, key=lambda pair: pair[0])[:MAX_STANDBY]:
            self.keep_if_young(job)
