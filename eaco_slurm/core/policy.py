"""The method: snapshots and readings in, actions and lessons out."""

import math
from itertools import chain, count

from eaco_slurm.core.actions import Action, Restart
from eaco_slurm.core.guard import Guard, is_alarming, is_short_of_slack
from eaco_slurm.core.model import Reading, Signature, Snapshot
from eaco_slurm.core.moves import Mover
from eaco_slurm.core.place.candidates import Candidates
from eaco_slurm.core.place.capacity import Capacities
from eaco_slurm.core.place.fragmentation import Fragmentation
from eaco_slurm.core.place.queue import Placement
from eaco_slurm.core.predict.forecast import foresee
from eaco_slurm.core.predict.interference import Interference
from eaco_slurm.core.predict.profiles import Profiles
from eaco_slurm.core.predict.records import Forecast, Outcome, Run
from eaco_slurm.core.predict.runtimes import Runtimes
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.state.budget import Budgets
from eaco_slurm.core.state.job import MEASURED, TrackedJob
from eaco_slurm.core.state.ledger import Ledger
from eaco_slurm.core.state.outcomes import outcome_of
from eaco_slurm.core.state.tracker import Tracker

VOUCH_GROWTH = 1.02  # of a running job's peak, that is worth telling the history


class Policy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._profiles, self._runtimes, self._interference = Profiles(), Runtimes(rules.stint_s), Interference()
        self._tracker = Tracker(rules, self._profiles, self._interference)
        self._fragmentation = Fragmentation()
        self._capacities = Capacities(self._tracker.occupancy)
        self._mover = Mover(self._capacities, self._interference)
        self._checkpointed: dict[str, TrackedJob] = {}
        self._outcomes: list[Outcome] = []
        self._lessons = count()

    def learn(self, lesson: Run | Outcome) -> None:
        """Take in the history, oldest first."""
        if isinstance(lesson, Outcome):
            self._interference.learn(lesson)
        else:
            self._runtimes.learn(lesson)
            self._profiles.learn(lesson, next(self._lessons))

    def observe(self, reading: Reading) -> None:
        tracked = self._tracker.jobs.get(reading.job)
        if tracked is None or tracked.running is None:
            return
        tracked.observe(reading)
        self._vouch(tracked)
        if tracked.neighbours and is_alarming(tracked):
            for member in (tracked, *tracked.neighbours):
                member.review_at = -math.inf

    def checkpointed(self, job_id: str, time_s: float) -> None:
        tracked = self._tracker.jobs.get(job_id)
        if tracked is None or tracked.ledger.start_s is None or time_s <= tracked.checkpointed_at:
            return
        tracked.settle(time_s)
        tracked.ledger.save(time_s)
        tracked.checkpointed_at = time_s
        if tracked.neighbours and is_short_of_slack(tracked):
            tracked.review_at = -math.inf
        self._checkpointed[job_id] = tracked

    def decide(self, snapshot: Snapshot) -> list[Action]:
        """Guard the jobs that share, place those that wait, and if none does, move jobs to save energy."""
        self._tracker.update(snapshot)
        budgets = Budgets(snapshot.now_s, self.rules, self._runtimes, self._fragmentation)
        actions: list[Action] = list(Guard(self._tracker, budgets, self._record).actions())
        if snapshot.waiting:
            actions += self._place(snapshot, budgets)
        elif self.rules.moves and self.rules.placement == "energy" and snapshot.sharing:
            actions += self._move(snapshot, budgets, {action.job for action in actions})
        return actions

    def finish(self, job_id: str, end_s: float, completed: bool) -> Run | None:
        """Learn from a job that has ended, and forget it. Returns its run, if it ever started."""
        tracked, run = self._tracker.jobs.get(job_id), None
        if tracked is not None and tracked.ledger.settled_s is not None:
            if tracked.hosts and not (tracked.ledger.judged or tracked.ledger.failed):
                self._record(tracked, False)
            for guest in tracked.guests:
                if len(guest.neighbours) == 1 and not (guest.ledger.judged or guest.ledger.failed):
                    self._record(guest, False)
            tracked.settle(end_s)
            # The end may be reported some time after it happened.
            runtime_s = tracked.ledger.progress_s + (end_s - tracked.ledger.settled_s)
            run = tracked.to_run(runtime_s if completed and runtime_s > 0 else None)
            self._runtimes.learn(run)
            self._profiles.learn(run, job_id)
        self._tracker.forget(job_id, end_s)
        self._checkpointed.pop(job_id, None)
        return run

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes that it has learnt since the last call."""
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def forecast(self, signature: Signature, gpus: int | None, max_slowdown: float | None = None) -> Forecast:
        history = self._profiles, self._runtimes, self._interference
        return foresee(signature, gpus, max_slowdown or self.rules.max_slowdown, history)

    def ledger(self, job_id: str) -> Ledger | None:
        """The job's ledger, from its first start on."""
        tracked = self._tracker.jobs.get(job_id)
        if tracked is None:
            return self._tracker.restored.get(job_id)
        if tracked.running is not None:
            tracked.settle(self._tracker.now_s)
        return tracked.ledger if tracked.ledger.settled_s is not None else None

    def restore(self, job_id: str, ledger: Ledger) -> None:
        """Hand back a stored ledger, before the first snapshot."""
        self._tracker.restored[job_id] = ledger

    def _place(self, snapshot: Snapshot, budgets: Budgets) -> list[Action]:
        candidates = Candidates(snapshot, self._capacities, budgets)
        try:
            return list(Placement(snapshot, self._tracker, candidates, self._interference).actions())
        finally:
            candidates.clear()

    def _move(self, snapshot: Snapshot, budgets: Budgets, busy: set[str]) -> list[Restart]:
        fresh, self._checkpointed = self._checkpointed, {}
        if not fresh and not self._tracker.on_request:
            return []
        jobs = (t for t in chain(fresh.values(), self._tracker.on_request.values()) if t.job.id not in busy)
        return list(self._mover.actions(jobs, snapshot, budgets))

    def _vouch(self, tracked: TrackedJob) -> None:
        """Let a running job speak for its signature: at once, and again as its readings double or its peak grows."""
        readings, peak_mib = tracked.ledger.util_pct.count, tracked.ledger.memory.peak_mib
        told_readings, told_mib = tracked.vouched
        if (readings >= 2 * told_readings or peak_mib > VOUCH_GROWTH * told_mib) and tracked.util_pct is not None:
            if not told_mib:
                self._fragmentation.note(tracked.util_pct, tracked.peak_mib)
            tracked.vouched = max(readings, 1), peak_mib
            self._profiles.learn(tracked.to_run(), tracked.job.id)
        if tracked.neighbours or readings < MEASURED:
            self._tracker.refresh_profile(tracked)

    def _record(self, guest: TrackedJob, failed: bool) -> None:
        for outcome in outcome_of(guest, self._tracker.occupancy, failed):
            self._interference.learn(outcome)
            self._outcomes.append(outcome)
