"""Follows every job through its tries. The snapshot is the truth: no action counts until one shows it."""

import math
from itertools import count

from eaco_slurm.core.model import Job, Node, Running, Snapshot
from eaco_slurm.core.predict.interference import Interference
from eaco_slurm.core.predict.profiles import Profiles
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.state.job import ALONE, TrackedJob
from eaco_slurm.core.state.ledger import Ledger
from eaco_slurm.core.state.occupancy import Occupancy

UNKNOWN_UTIL_PCT = 50.0


class Tracker:
    def __init__(self, rules: Rules, profiles: Profiles, interference: Interference) -> None:
        self.occupancy = Occupancy()
        self.now_s = 0.0
        self.jobs: dict[str, TrackedJob] = {}
        self.restored: dict[str, Ledger] = {}
        self.guests: dict[str, TrackedJob] = {}  # with every job that is paused, even if its host has gone
        self.on_request: dict[str, TrackedJob] = {}  # running jobs that write a checkpoint when asked
        self._rules, self._profiles, self._interference = rules, profiles, interference
        self._present: dict[str, TrackedJob] = {}
        self._regrouping: dict[TrackedJob, None] = {}
        self._nodes: tuple[Node, ...] | None = None
        self._running: tuple[Running, ...] | None = None
        self._placed: dict[str, int] = {}
        self._order = count(1)

    def update(self, snapshot: Snapshot) -> None:
        self.now_s = snapshot.now_s
        if snapshot.nodes is not self._nodes:
            self._nodes = snapshot.nodes
            self.occupancy.nodes = {node.name: node for node in snapshot.nodes}
        if snapshot.running is not self._running:
            self._running = snapshot.running
            self._update_running(snapshot)
        for waiting in snapshot.waiting:
            if waiting.job.id in self.jobs or waiting.job.id in self.restored:
                tracked = self.track(waiting.job)
                if tracked.ledger.start_s is not None and not tracked.gpus:
                    tracked.ledger.close_try()
                tracked.settle(snapshot.now_s)
        self._regroup(snapshot.now_s)

    def track(self, job: Job) -> TrackedJob:
        tracked = self.jobs.get(job.id)
        if tracked is None:
            ledger = self.restored.pop(job.id) if job.id in self.restored else Ledger()
            tracked = self.jobs[job.id] = TrackedJob(job, ledger, self._rules)
        elif tracked.job is not job and tracked.job != job:
            tracked.describe(job)
        return tracked

    def note_placed(self, tracked: TrackedJob, now_s: float) -> None:
        """Of jobs that start together, the one that was placed first is the host."""
        self._placed[tracked.job.id] = order = next(self._order)
        tracked.ledger.seniority = now_s, order

    def forget(self, job_id: str, end_s: float) -> None:
        self.restored.pop(job_id, None)
        self._placed.pop(job_id, None)
        if tracked := self.jobs.pop(job_id, None):
            self._leave(tracked, end_s)
            self._regroup(end_s)
            self._running = None

    def refresh_profile(self, tracked: TrackedJob) -> None:
        tracked.profile = self._profiles.find(tracked.job.signature, tracked.job.gpus, tracked.ledger.model)

    def _update_running(self, snapshot: Snapshot) -> None:
        listed = {running.job.id for running in snapshot.running}
        for job_id in [job_id for job_id in self._present if job_id not in listed]:
            self._leave(self._present[job_id], snapshot.now_s)
        for running in snapshot.running:
            tracked = self._present.get(running.job.id)
            if tracked is None or (tracked.running is not running and tracked.running != running):
                self._follow(self.track(running.job), running, snapshot.now_s)

    def _follow(self, tracked: TrackedJob, running: Running, now_s: float) -> None:
        ledger, job = tracked.ledger, running.job
        moved = bool(tracked.gpus) and set(tracked.gpus) != set(running.gpus)
        later = ledger.start_s is not None and running.start_s > ledger.start_s
        if moved or (later and ledger.read_s is not None and running.start_s > ledger.read_s):
            self._leave(tracked, min(now_s, running.start_s))
            ledger.close_try()
        elif later:
            ledger.delay_try(running.start_s)
        if ledger.start_s is None:
            self._open_try(tracked, running)
        if not tracked.gpus:
            self.occupancy.add(tracked, tuple(dict.fromkeys(running.gpus)))
        tracked.settle(min(now_s, running.start_s) if tracked.running is None else now_s)
        tracked.running = running
        if running.paused != tracked.paused:
            ledger.paused_s, tracked.resuming = now_s if running.paused else None, False
        ledger.evicted = running.leaving
        self._present[job.id] = tracked
        if job.checkpoints_on_request:
            self.on_request[job.id] = tracked
        self.refresh_profile(tracked)
        self.occupancy.invalidate(tracked)
        self._regrouping |= dict.fromkeys((tracked, *self.occupancy.neighbours(tracked)))

    def _open_try(self, tracked: TrackedJob, running: Running) -> None:
        node = self.occupancy.nodes.get(running.gpus[0].node) if running.gpus else None
        order = self._placed.pop(running.job.id, None) or next(self._order)
        tracked.moved_off = ()
        tracked.ledger.open_try(running.start_s, order, node.model if node else "")
        if not running.job.restartable:
            # It was never admitted as a guest, even if Slurm happened to start its guest a moment sooner.
            tracked.ledger.seniority = running.start_s - self._rules.trial_s, order

    def _leave(self, tracked: TrackedJob, now_s: float) -> None:
        tracked.settle(now_s)
        tracked.ledger.evicted |= now_s - tracked.restart_ordered_at < self._rules.trial_s
        tracked.restart_ordered_at = -math.inf
        self._regrouping |= dict.fromkeys((tracked, *tracked.neighbours))
        self.occupancy.remove(tracked)
        tracked.running = None
        self._present.pop(tracked.job.id, None)
        self.on_request.pop(tracked.job.id, None)

    def _regroup(self, now_s: float) -> None:
        _regrouping, self._regrouping = self._regrouping, {}
        for tracked in _regrouping:
            tracked.neighbours = self.occupancy.neighbours(tracked)
            starts = [other.ledger.start_s or 0.0 for other in tracked.neighbours]
            # A job that is first seen in company has been in it since the last of them started.
            tracked.settle(min(now_s, max(starts)) if starts and tracked.ledger.read_s is None else now_s)
            predicted = ALONE
            for jobs in self.occupancy.shared_sets(tracked):
                active = [other for other in jobs if other is tracked or not other.paused]
                if len(active) > 1:
                    util_pct = sum(other.util_pct or UNKNOWN_UTIL_PCT for other in active)
                    workloads = [other.workload for other in active]
                    slowdowns, _ = self._interference.predict(workloads, util_pct, tracked.ledger.model)
                    predicted = max(predicted, slowdowns[active.index(tracked)])
            tracked.keep_company(now_s, predicted)
            if tracked.gpus and (tracked.paused or tracked.hosts):
                self.guests[tracked.job.id] = tracked
            else:
                self.guests.pop(tracked.job.id, None)
