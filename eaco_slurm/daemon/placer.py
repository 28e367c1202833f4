"""Carries out the policy's answers to the waiting jobs: pins them, keeps them waiting or leaves them to Slurm."""

import math
from dataclasses import replace
from functools import partial

from eaco_slurm.core.actions import Place, Queue, Wait
from eaco_slurm.core.state.budget import stretched_limit_s
from eaco_slurm.daemon.hands import Hands
from eaco_slurm.daemon.leases import Leases
from eaco_slurm.daemon.lineup import Candidate, Lineup
from eaco_slurm.daemon.promises import Plan, Stay
from eaco_slurm.daemon.quota import MAX_HELD_BACK, Over
from eaco_slurm.daemon.scene import Holder, Scene
from eaco_slurm.daemon.verdict import Verdict, describe
from eaco_slurm.settings import Settings
from eaco_slurm.slurm import changes
from eaco_slurm.slurm.job import QueuedJob

UPDATES_PER_PIN = 3


class Placer:
    """For one cycle."""

    def __init__(
        self, settings: Settings, scene: Scene, lineup: Lineup, plan: Plan, hands: Hands, verdict: Verdict
    ) -> None:
        self.failed: list[str] = []  # jobs that Slurm would not let it pin
        self._settings, self._scene, self._lineup, self._plan, self._hands = settings, scene, lineup, plan, hands
        self._verdict, self._world = verdict, scene.world
        self._leases = Leases(scene.world, hands, settings.daemon.lease_s)
        self._holders = dict(scene.holders)
        self._pinned: set[str] = set()

    def carry_out(self, over: Over) -> None:
        unsafe = self._hold_back(over)  # first, or Slurm would give them the GPUs that a pin stops counting
        candidates = {candidate.job.id: candidate for candidate in self._lineup.candidates}
        records = {job.raw_id: job for job in self._lineup.ready}
        kept: set[int] = set()
        queued: set[int] = set()
        for action in self._verdict.answers:
            job = candidates[action.job].job
            if isinstance(action, Place) and unsafe & self._pools(job):
                action = Queue(job.id, "another job under its GPU limit cannot be kept waiting")
            elif isinstance(action, Place) and job.raw_id in self._leases.new:
                action = Wait(job.id, "the rest of its array has just been made to wait for a GPU limit")
            elif isinstance(action, Place) and not self._hands.can_afford(UPDATES_PER_PIN):
                action = Wait(job.id, "the daemon has reached its rate of updates")
            if isinstance(action, Place) and (reason := self._place(candidates[job.id], action)):
                action = Queue(job.id, reason)
            if isinstance(action, Place):
                kept.add(job.raw_id)  # any further tasks get their turn in the next cycle
            elif job.raw_id not in queued:
                (kept if isinstance(action, Wait) else queued).add(job.raw_id)
                refused = describe(action.refused) if isinstance(action, Queue) else []
                self._hands.state(records[job.raw_id], type(action).__name__.lower(), action.reason, refused=refused)
        self._settle_leases(over, kept - queued)

    def _hold_back(self, over: Over) -> set[object]:
        """Lease the jobs that are beyond a GPU limit. Returns the limits for which that failed."""
        records = {job.raw_id: job for job in (*self._lineup.ready, *self._lineup.upcoming)}
        unsafe: set[object] = set()
        for position, raw_id in enumerate(over):
            # The whole record, since Slurm makes a job of each task that an update singles out.
            spare_updates = self._settings.daemon.updates_per_s * (position >= MAX_HELD_BACK)
            if not self._leases.keep(records[raw_id], spare_updates):
                unsafe |= self._pools(records[raw_id])
        return unsafe

    def _settle_leases(self, over: Over, kept: set[int]) -> None:
        lineup, throttled = self._lineup, []
        for job, reason in lineup.as_submitted:
            if job.raw_id not in over:
                self._hands.state(job, "leave", f"it runs as submitted: {reason}")
        for job, reason in over.values():
            self._hands.state(job, "wait", reason)
        for record in lineup.ready:
            beyond = set(over[record.raw_id][0].tasks) if record.raw_id in over else None
            tasks = [task for task in record.tasks if f"{record.array_id}_{task}" not in self._pinned]
            job = record.only(task for task in tasks if beyond is None or task not in beyond)
            if record.id in self._pinned or (not job.tasks and (record.tasks or beyond is not None)):
                continue
            if job.raw_id in kept:
                if beyond is None:
                    self._leases.keep_if_young(job)
            elif job.raw_id in lineup.throttled and not any(one.job.raw_id == job.raw_id for one in lineup.candidates):
                throttled.append(job)
            else:
                self._leases.end(job)
        # Under a lease an array earns no age. That matters only while others wait, and then the epilog pins its tasks.
        others_wait = any(self._still_waits(job) and job.raw_id not in lineup.throttled for job in lineup.ready)
        for job in throttled if others_wait else ():
            self._leases.end(job)
        self._leases.stand_by(lineup, () if others_wait else throttled)

    def _place(self, candidate: Candidate, action: Place) -> str | None:
        """Pin the job, or say why not."""
        job, now_s, pin_s = candidate.job, self._world.now_s, self._settings.daemon.pin_s
        rank, names = self._lineup.rank[job.raw_id], list(dict.fromkeys(gpu.node for gpu in action.gpus))
        if len({self._world.nodes[name].model for name in names}) > 1:
            return "the nodes that are free differ in their GPU model"
        hosts = [self._holders[host] for host in action.hosts if host in self._holders]
        rivals = [other for other in self._lineup.ready if other.raw_id != job.raw_id and self._still_waits(other)]

        # Slurm plans the queue by time limits. A host's is stretched now if others wait, or no guest could ever come.
        limit_min = self._stretched_min(job) if hosts or (rivals and not job.deadline_s) else None
        stay = Stay(action.gpus, now_s + job.limit_s, candidate.request.cpus, candidate.request.ram_mib or 0)
        longer = replace(stay, end_s=now_s + limit_min * 60) if limit_min else stay
        if not hosts and self._plan.broken_by(longer, rank):
            limit_min, longer = None, stay
        for other in (longer, *map(self._stretched_stay, hosts)):
            if promise := self._plan.broken_by(other, rank):
                return f"it could delay {promise.to}"
        if job.deadline_s and limit_min and longer.end_s + pin_s > job.deadline_s:
            return "it could miss its deadline"
        if not all(map(self._stretch, hosts)):
            return "the time limit of its host could not be stretched"

        # Backfill reserves shared GPUs for any job that ranks higher, so the plan must do its work for it.
        may_pass = hosts or rank >= self._plan.lowest_rank
        ahead = [other.priority for other in rivals if may_pass and self._lineup.rank[other.raw_id] > rank]
        pin = changes.Pin(
            nodes=names,
            slots=[gpu.slot for gpu in action.gpus if gpu.node == names[0]],
            model=self._world.nodes[names[0]].model,
            other_nodes=sorted(self._world.nodes.keys() - set(names)),
            now_s=now_s + len(self._pinned) / 1000,
            until_s=math.ceil(now_s + pin_s),
            limit_min=limit_min,
            priority=max(ahead) + 1 if ahead else None,
            limited=bool(self._pools(job)),
        )
        if not self._hands.change(job, "pin", partial(changes.pin, job, candidate.request, pin), UPDATES_PER_PIN):
            self.failed.append(job.id)
            return "Slurm did not accept its pin"
        self._pinned.add(job.id)
        self._holders[job.id] = Holder(replace(job, limit_min=limit_min or job.limit_min), action.gpus, now_s)
        self._hands.record(job, "pin", action.reason, **self._verdict.grounds(action))
        return None

    def _still_waits(self, job: QueuedJob) -> bool:
        return len(job.tasks) > 1 or job.id not in self._pinned

    def _pools(self, job: QueuedJob) -> set[object]:
        return set(self._world.limits_of(job).pools)

    def _stretched_min(self, job: QueuedJob) -> int | None:
        """The limit that the job needs in company, if that is more than it has."""
        wanted_s = stretched_limit_s(self._verdict.jobs[job.id], self._settings.policy)
        return math.ceil(wanted_s / 60) if job.limit_min and job.limit_min * 60 < wanted_s < math.inf else None

    def _stretched_stay(self, host: Holder) -> Stay:
        """A host that needs no more time breaks no promise."""
        limit_min = self._stretched_min(host.job)
        return Stay(host.gpus, host.start_s + limit_min * 60 if limit_min else -math.inf, 0, 0)

    def _stretch(self, host: Holder) -> bool:
        if not (limit_min := self._stretched_min(host.job)):
            return True

        def stretch() -> None:
            for job in changes.reread(host.job):  # its note may be newer than this cycle's look at Slurm
                changes.stretch(job, limit_min)

        if self._hands.change(host.job, "stretch the time limit of", stretch):
            self._holders[host.job.id] = replace(host, job=replace(host.job, limit_min=limit_min))
            self._hands.record(host.job, "stretch", f"it gets a guest, so its time limit is now {limit_min} min")
            return True
        return False
