"""A job as the policy follows it: its ledger, its company, and what its readings say of both."""

import math
from dataclasses import dataclass, field

from eaco_slurm.core.model import Gpu, Job, Reading, Running
from eaco_slurm.core.predict.interference import workload_of
from eaco_slurm.core.predict.profiles import Profile
from eaco_slurm.core.predict.records import Run
from eaco_slurm.core.predict.runtimes import Runtime
from eaco_slurm.core.predict.statistics import JUMP, NOISE, Estimate, Level
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.state.ledger import Ledger

ALONE = Estimate(1.0, 0.0)
MEASURED = 2  # readings alone, after which a job vouches for itself
DOUBT = 2.0  # standard deviations of its speed alone that the ledger allows for
LEAST_PACE = 0.05
OTHER_WORK = 2.0  # times more or less GPU time for a step than the history's


@dataclass(slots=True)
class Stint:
    """A job's time beside one set of running neighbours."""

    predicted: Estimate = ALONE
    pace: Level = field(default_factory=Level)
    power_w: Level = field(default_factory=Level)
    solo_error: float = 0.0  # relative, of the figure that `pace` is measured against

    def observed(self) -> Estimate | None:
        if not self.pace.count:
            return None
        slowdown = 1 / max(self.pace.mean, LEAST_PACE)
        return Estimate(slowdown, slowdown * math.hypot(self.pace.relative_error, self.solo_error))

    def slowdown(self) -> Estimate:
        """Prediction and observation, each by its certainty. An observation that refutes the prediction stands."""
        observed, predicted = self.observed(), self.predicted
        if observed is None:
            return predicted
        variance = observed.error**2 + predicted.error**2
        gap = observed.value - predicted.value
        if gap * gap >= 4 * variance:
            return observed
        weight = predicted.error**2 / variance
        return Estimate(predicted.value + weight * gap, observed.error * math.sqrt(weight))


class TrackedJob:
    def __init__(self, job: Job, ledger: Ledger, rules: Rules) -> None:
        self.ledger, self.rules = ledger, rules
        self.running: Running | None = None
        self.gpus: tuple[Gpu, ...] = ()
        self.neighbours: list[TrackedJob] = []
        self.profile: Profile | None = None
        self.review_at = -math.inf  # when the guard must look at it next
        self.restart_ordered_at = -math.inf  # when its restart was last asked for
        self.moved_off: tuple[str, ...] = ()  # the nodes that it left to save energy
        self.resuming = False  # it may be running again, though no snapshot has shown that yet
        self.checkpointed_at = -math.inf
        self.move_review_at = -math.inf
        self.surprised = False  # its last reading cost it clearly more than the ledger had assumed
        self.stint = Stint()
        self.slowdown = ALONE
        self._stints: dict[frozenset[str], Stint] = {}
        self._company: frozenset[str] = frozenset()
        self._company_since = -math.inf
        # Since the last reading: the loss that was counted on trust, and whether it had company or was paused.
        self._assumed_s, self._had_company, self._was_paused = 0.0, False, False
        self.describe(job)

    def describe(self, job: Job) -> None:
        self.job = job
        self.workload = workload_of(job.signature, job.id)
        self.vouched = 1, 0.0  # the readings and the peak that its signature has last heard of
        self.runtime: Runtime | None = None
        self.runtime_review_at = -math.inf
        self.ledger.max_slowdown, self.ledger.grace_s = job.max_slowdown, self.rules.grace_s

    @property
    def util_pct(self) -> float | None:
        """Its utilisation alone; None while nothing vouches for that and for its memory."""
        ledger = self.ledger
        if ledger.util_pct.count >= MEASURED and ledger.util_pct.mean > 0 and ledger.memory.peak_mib > 0:
            return ledger.util_pct.mean
        return self.profile.util_pct if self.profile and not ledger.differs else None

    @property
    def peak_mib(self) -> float:
        return max(self.ledger.memory.peak_mib, self.profile.peak_memory_mib if self.profile else 0.0)

    @property
    def power_w(self) -> float:
        if self.ledger.power_w.count:
            return self.ledger.power_w.mean
        return (self.profile.power_w or 0.0) if self.profile else 0.0

    @property
    def paused(self) -> bool:
        return self.ledger.paused_s is not None

    @property
    def leaving(self) -> bool:
        return self.running is not None and self.running.leaving

    @property
    def hosts(self) -> list["TrackedJob"]:
        return [other for other in self.neighbours if other.ledger.seniority < self.ledger.seniority]

    @property
    def guests(self) -> list["TrackedJob"]:
        return [other for other in self.neighbours if other.ledger.seniority > self.ledger.seniority]

    def is_settled(self, now_s: float) -> bool:
        """False while it is being measured, paused or restarted: states that pass while every job stays put."""
        if self.util_pct is None:
            return not self.job.shares
        return not (self.paused or self.leaving or now_s - self.restart_ordered_at < self.rules.reading_s)

    def settle(self, now_s: float) -> None:
        """Bring the ledger up to now, on trust until the next reading."""
        ledger = self.ledger
        if ledger.start_s is None:
            if ledger.evicted:
                ledger.settle(now_s, 0.0)
        elif self.gpus:
            self._assumed_s += ledger.settle(now_s, 0.0 if self.paused else min(1 / self.slowdown.value, 1.0))

    def keep_company(self, now_s: float, predicted: Estimate) -> None:
        """Take note of who runs beside it from now on. What was seen of the same company before still counts."""
        company = frozenset(other.job.id for other in self.neighbours if not other.paused)
        present = {other.job.id for other in self.neighbours}
        self._stints = {ids: stint for ids, stint in self._stints.items() if ids <= present}
        if company != self._company:
            self._company, self._company_since = company, now_s
            if not company:
                self.move_review_at = now_s
        self.stint = self._stints.setdefault(company, Stint(predicted))
        self.slowdown = self.stint.slowdown() if company else ALONE
        self._had_company |= bool(company)
        self._was_paused |= self.paused
        self.review_at = -math.inf
        if company:
            self.ledger.predicted_slowdown = self.stint.predicted.value

    def stint_beside(self, guest: "TrackedJob") -> Estimate:
        """Its slowdown while `guest` runs, also during a pause of that guest."""
        stint = self._stints.get(self._company | {guest.job.id}) if guest is not self else None
        return stint.slowdown() if stint else self.slowdown

    def observe(self, reading: Reading) -> None:
        ledger, time_s = self.ledger, reading.time_s
        if ledger.start_s is None or time_s <= (ledger.start_s if ledger.read_s is None else ledger.read_s):
            return
        since_s = max(time_s - self.rules.reading_s, ledger.start_s) if ledger.read_s is None else ledger.read_s
        ledger.read_s, self.surprised = time_s, False
        self.settle(time_s)
        if reading.memory_mib is not None:
            ledger.memory.add(reading.memory_mib, time_s)
        if self._had_company and ledger.util_pct.count < MEASURED and time_s <= ledger.start_s + self.rules.trial_s:
            ledger.differs = ledger.differs or self._contradicts_history(reading)
        if self._is_warm(time_s) and not self._was_paused:
            unmixed = self._company_since <= since_s
            if self._had_company or (self.neighbours and any(other.resuming for other in self.neighbours)):
                self._observe_shared(reading, time_s - since_s, unmixed)
            elif unmixed:
                self._observe_alone(reading)
        self._assumed_s, self._had_company, self._was_paused = 0.0, bool(self._company), self.paused

    def to_run(self, runtime_s: float | None = None) -> Run:
        ledger = self.ledger
        util_pct, power_w, speed = (
            level.mean if level.count >= MEASURED else None for level in (ledger.util_pct, ledger.power_w, ledger.speed)
        )
        return Run(
            self.job.signature,
            self.job.gpus,
            ledger.model,
            runtime_s,
            util_pct,
            ledger.memory.peak_mib or None,
            power_w,
            speed,
            readings=ledger.util_pct.count,
            time_limit_s=self.job.time_limit_s,
        )

    def _is_warm(self, time_s: float) -> bool:
        return self.ledger.start_s is not None and time_s >= self.ledger.start_s + self.rules.warmup_s

    def _observe_alone(self, reading: Reading) -> None:
        ledger = self.ledger
        if reading.util_pct is not None:
            ledger.util_pct.add(reading.util_pct)
        if reading.power_w is not None:
            ledger.power_w.add(reading.power_w)
        if reading.speed is not None:
            ledger.speed.add(reading.speed)

    def _observe_shared(self, reading: Reading, interval_s: float, unmixed: bool) -> None:
        ledger = self.ledger
        measured = self._pace(reading)
        if measured is None:
            ledger.doubt_s += interval_s * self.slowdown.error
            return
        pace, error = min(measured.value, 1 + JUMP), measured.error
        unforeseen_s = interval_s * (1 - pace) - self._assumed_s
        self.surprised = unforeseen_s > JUMP * interval_s
        ledger.charge(unforeseen_s)
        ledger.doubt_s += interval_s * pace * DOUBT * error
        ledger.scatter_s2 += (DOUBT * interval_s * pace * NOISE) ** 2
        # A neighbour that is still loading its data says nothing of how the two will share.
        if unmixed and self._company and all(other._is_warm(reading.time_s) for other in self.neighbours):
            self.stint.pace.add(pace)
            self.stint.solo_error = error
            if reading.power_w is not None:
                self.stint.power_w.add(reading.power_w)
            self.slowdown = self.stint.slowdown()

    def _pace(self, reading: Reading) -> Estimate | None:
        """The reading against the same kind of figure alone, with that figure's relative error."""
        past = None if self.ledger.differs else self.profile
        weight = past.readings if past else 0
        for value, own, before in (
            (reading.speed, self.ledger.speed, past.speed if past else None),
            (reading.util_pct, self.ledger.util_pct, past.util_pct if past else None),
        ):
            if value is not None and (solo := _solo(own, before, weight)):
                return Estimate(value / solo.value, solo.error)
        return None

    def _contradicts_history(self, reading: Reading) -> bool:
        """Company makes no job faster or larger, and leaves the GPU time of a step as it was."""
        past = self.profile
        if past is None:
            return False
        if self.ledger.memory.used_mib > past.peak_memory_mib * (1 + JUMP):
            return True
        if not (past.speed and reading.speed and self._is_warm(reading.time_s)):
            return False
        pace = reading.speed / past.speed
        if self.stint.pace.count >= MEASURED and self.stint.pace.mean > 1 + JUMP * 2 / 3:
            return True
        step_cost = reading.util_pct / past.util_pct / pace if reading.util_pct else 1.0
        return not 1 / OTHER_WORK < step_cost < OTHER_WORK


def _solo(own: Level, before: float | None, weight: int) -> Estimate | None:
    """A figure alone and its relative error: the job's own readings, with the history's where they agree."""
    if own.count < MEASURED or own.mean <= 0:
        return Estimate(before, NOISE / math.sqrt(weight)) if before else None
    error = own.relative_error
    if not before or weight <= own.count or abs(before / own.mean - 1) > 3 * error:
        return Estimate(own.mean, error)
    # The history already holds most of the job's own readings.
    return Estimate(before, NOISE / math.sqrt(weight))
