"""The method: snapshots and readings in, actions and lessons out."""

import math
from itertools import chain, count

from eaco_slurm.core.actions import Action, Restart
from eaco_slurm.core.board import Board
from eaco_slurm.core.demand import Demand
from eaco_slurm.core.forecast import foresee
from eaco_slurm.core.guard import Guard, is_alarming, is_short_of_slack
from eaco_slurm.core.interference import Interference
from eaco_slurm.core.ledger import Ledger
from eaco_slurm.core.lessons import Forecast, Outcome, Run
from eaco_slurm.core.model import Reading, Signature, Snapshot
from eaco_slurm.core.moves import Mover
from eaco_slurm.core.outcomes import outcome_of
from eaco_slurm.core.outlook import Outlooks
from eaco_slurm.core.placement import Placement
from eaco_slurm.core.profiles import Profiles
from eaco_slurm.core.rooms import Rooms
from eaco_slurm.core.roster import Roster
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.runtimes import Runtimes
from eaco_slurm.core.tenant import MEASURED, Tenant

VOUCH_GROWTH = 1.02  # of a running job's peak, that is worth telling the history


class Policy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._profiles, self._runtimes, self._interference = Profiles(), Runtimes(rules.stint_s), Interference()
        self._roster = Roster(rules, self._profiles, self._interference)
        self._demand = Demand()
        self._rooms = Rooms(self._roster.floor)
        self._mover = Mover(self._rooms, self._interference)
        self._checkpointed: dict[str, Tenant] = {}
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
        tenant = self._roster.tenants.get(reading.job)
        if tenant is None or tenant.running is None:
            return
        tenant.observe(reading)
        self._vouch(tenant)
        if tenant.neighbours and is_alarming(tenant):
            for member in (tenant, *tenant.neighbours):
                member.review_s = -math.inf

    def checkpointed(self, job_id: str, time_s: float) -> None:
        tenant = self._roster.tenants.get(job_id)
        if tenant is None or tenant.ledger.start_s is None or time_s <= tenant.checkpointed_s:
            return
        tenant.settle(time_s)
        tenant.ledger.save(time_s)
        tenant.checkpointed_s = time_s
        if tenant.neighbours and is_short_of_slack(tenant):
            tenant.review_s = -math.inf
        self._checkpointed[job_id] = tenant

    def decide(self, snapshot: Snapshot) -> list[Action]:
        """Guard the jobs that share, place those that wait, and if none does, move jobs to save energy."""
        self._roster.update(snapshot)
        outlooks = Outlooks(snapshot.now_s, self.rules, self._runtimes, self._demand)
        actions: list[Action] = list(Guard(self._roster, outlooks, self._record).actions())
        if snapshot.waiting:
            actions += self._place(snapshot, outlooks)
        elif self.rules.moves and self.rules.placement == "energy" and snapshot.sharing:
            actions += self._move(snapshot, outlooks, {action.job for action in actions})
        return actions

    def finish(self, job_id: str, end_s: float, completed: bool) -> Run | None:
        """Learn from a job that has ended, and forget it. Returns its run, if it ever started."""
        tenant, run = self._roster.tenants.get(job_id), None
        if tenant is not None and tenant.ledger.settled_s is not None:
            if tenant.hosts and not (tenant.ledger.judged or tenant.ledger.failed):
                self._record(tenant, False)
            for guest in tenant.guests:
                if len(guest.neighbours) == 1 and not (guest.ledger.judged or guest.ledger.failed):
                    self._record(guest, False)
            tenant.settle(end_s)
            # The end may be reported some time after it happened.
            runtime_s = tenant.ledger.progress_s + (end_s - tenant.ledger.settled_s)
            run = tenant.to_run(runtime_s if completed and runtime_s > 0 else None)
            self._runtimes.learn(run)
            self._profiles.learn(run, job_id)
        self._roster.forget(job_id, end_s)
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
        tenant = self._roster.tenants.get(job_id)
        if tenant is None:
            return self._roster.restored.get(job_id)
        if tenant.running is not None:
            tenant.settle(self._roster.now_s)
        return tenant.ledger if tenant.ledger.settled_s is not None else None

    def restore(self, job_id: str, ledger: Ledger) -> None:
        """Hand back a stored ledger, before the first snapshot."""
        self._roster.restored[job_id] = ledger

    def _place(self, snapshot: Snapshot, outlooks: Outlooks) -> list[Action]:
        board = Board(snapshot, self._rooms, outlooks)
        try:
            return list(Placement(snapshot, self._roster, board, self._interference).actions())
        finally:
            board.clear()

    def _move(self, snapshot: Snapshot, outlooks: Outlooks, busy: set[str]) -> list[Restart]:
        fresh, self._checkpointed = self._checkpointed, {}
        if not fresh and not self._roster.on_request:
            return []
        tenants = (t for t in chain(fresh.values(), self._roster.on_request.values()) if t.job.id not in busy)
        return list(self._mover.actions(tenants, snapshot, outlooks))

    def _vouch(self, tenant: Tenant) -> None:
        """Let a running job speak for its signature: at once, and again as its readings double or its peak grows."""
        readings, peak_mib = tenant.ledger.util_pct.count, tenant.ledger.memory.peak_mib
        told_readings, told_mib = tenant.vouched
        if (readings >= 2 * told_readings or peak_mib > VOUCH_GROWTH * told_mib) and tenant.util_pct is not None:
            if not told_mib:
                self._demand.note(tenant.util_pct, tenant.peak_mib)
            tenant.vouched = max(readings, 1), peak_mib
            self._profiles.learn(tenant.to_run(), tenant.job.id)
        if tenant.neighbours or readings < MEASURED:
            self._roster.refresh_profile(tenant)

    def _record(self, guest: Tenant, failed: bool) -> None:
        for outcome in outcome_of(guest, self._roster.floor, failed):
            self._interference.learn(outcome)
            self._outcomes.append(outcome)
