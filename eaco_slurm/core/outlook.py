"""What lies ahead of a job, and how much slowdown it can bear."""

import math
from dataclasses import dataclass

from eaco_slurm.core.demand import Demand
from eaco_slurm.core.model import Job
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.runtimes import Runtime, Runtimes
from eaco_slurm.core.tenant import Tenant

MOVABLE_HEED = 0.3  # a job that outlasts its company can move on, at the price of a restart
OVERRUN = 4.0  # times its longest run, that a job with no time limit may take


@dataclass(slots=True)
class Outlook:
    left_s: float  # the work that it is expected to have left
    spread_s: float
    longest_s: float  # the most work that it can have left
    needs_s: float  # the same, or less where the history vouches for its runtime
    slack_s: float
    spare_s: float  # the time that it can lose before a deadline or a limit that cannot be stretched
    latest_end_s: float  # when Slurm ends it, if it shares
    restarts_left: int
    heed: float  # how much it counts that it would outlast its company
    max_slowdown: float
    ceiling: float  # the slowdown that no slack can buy

    def bearable(self, stay_s: float, reserve_s: float, capped: bool = True) -> float:
        """The highest slowdown that leaves `reserve_s` of slack, and of spare time, after `stay_s` in company."""
        spent = (self.slack_s - reserve_s) / stay_s
        by_slack = self.max_slowdown / (1 - spent) if spent < 1 else math.inf
        by_deadline = 1 + self.spare_s / min(stay_s, self.needs_s) if self.spare_s < math.inf else math.inf
        return min(self.ceiling if capped else math.inf, by_slack, by_deadline)


def stretched_limit_s(job: Job, rules: Rules) -> float:
    """The time limit of a job that shares."""
    wanted_s = math.inf if job.time_limit_s is None else job.time_limit_s * job.max_slowdown + rules.grace_s
    return wanted_s if job.max_runtime_s is None else min(wanted_s, max(job.max_runtime_s, job.time_limit_s or 0))


class Outlooks:
    """Each job's outlook at one instant, worked out when it is first asked for."""

    def __init__(self, now_s: float, rules: Rules, runtimes: Runtimes, demand: Demand) -> None:
        self.now_s, self.rules, self.demand, self._runtimes = now_s, rules, demand, runtimes
        self._known: dict[Tenant, Outlook] = {}

    def of(self, tenant: Tenant) -> Outlook:
        outlook = self._known.get(tenant)
        if outlook is None:
            outlook = self._known[tenant] = self._look(tenant)
        return outlook

    def _look(self, tenant: Tenant) -> Outlook:
        job, ledger, rules = tenant.job, tenant.ledger, self.rules
        tenant.settle(self.now_s)
        if tenant.runtime is None or self.now_s >= tenant.runtime_review_s:
            tenant.runtime, tenant.runtime_review_s = self._runtimes.estimate(job), self.now_s + rules.stint_s
        left_s, spread_s = tenant.runtime.remaining(ledger.progress_s, job.time_limit_s)
        start_s = self.now_s if ledger.start_s is None else ledger.start_s
        latest_end_s = start_s + stretched_limit_s(job, rules)
        longest_s, needs_s = _work_left_s(job, tenant.runtime, ledger.progress_s)
        due_s = math.inf if job.deadline_s is None else job.deadline_s
        if job.max_runtime_s is not None and stretched_limit_s(job, rules) >= job.max_runtime_s:
            due_s = min(due_s, latest_end_s)
        earned = int(ledger.saved_s / (rules.restart_every_s * job.max_slowdown))
        restarts_left = rules.max_restarts + earned - ledger.restarts
        moves_on = rules.moves and can_move(tenant) and restarts_left > 1
        return Outlook(
            left_s,
            spread_s,
            longest_s,
            needs_s,
            ledger.slack_s,
            math.inf if due_s == math.inf else max(due_s - self.now_s - needs_s, 0.0),
            latest_end_s,
            restarts_left,
            0.0 if not rules.align_ends else MOVABLE_HEED if moves_on else 1.0,
            job.max_slowdown,
            1 + (job.max_slowdown - 1) * rules.overdraft,
        )


def _work_left_s(job: Job, runtime: Runtime, progress_s: float) -> tuple[float, float]:
    """The most work that a job can have left, and the most that its history leads one to expect."""
    vouched_s = runtime.vouched_s if runtime.vouched_s and progress_s < runtime.vouched_s else math.inf
    limit_s = job.time_limit_s if job.time_limit_s and progress_s < job.time_limit_s else OVERRUN * vouched_s
    # One that has outlived its history is given as long again.
    expected_s = 2 * progress_s if runtime.vouched_s and vouched_s == math.inf else vouched_s
    return limit_s - progress_s, min(limit_s, expected_s) - progress_s


def checkpoint_wait_s(tenant: Tenant) -> float:
    """The work that a guest with checkpoints may have to do before it can leave."""
    if tenant.job.checkpoints_on_request:
        return tenant.rules.trial_s
    return tenant.job.checkpoint_s or tenant.ledger.checkpoint_s or tenant.rules.stint_s


def can_move(tenant: Tenant) -> bool:
    return tenant.job.restartable and (tenant.job.checkpoints or tenant.job.checkpoints_on_request)


def at_checkpoint(tenant: Tenant, now_s: float) -> bool:
    """Whether a restart now would lose next to no work."""
    fresh = now_s - tenant.checkpointed_s < tenant.rules.reading_s
    return can_move(tenant) and (fresh or tenant.job.checkpoints_on_request)


def must_ask(tenant: Tenant, now_s: float) -> bool:
    """Whether a restart has to ask for its checkpoint first."""
    return tenant.job.checkpoints_on_request and now_s - tenant.checkpointed_s >= tenant.rules.reading_s
