"""What the history says of a job before it runs, in words for its owner."""

import math
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from eaco_slurm.core.model import Node, Signature
from eaco_slurm.core.place.margins import HELD_MARGIN, WAITING_MARGIN_PCT, WIDE_MARGIN_PCT
from eaco_slurm.core.predict.interference import Interference, workload_of
from eaco_slurm.core.predict.profiles import Profile, Profiles
from eaco_slurm.core.predict.records import Forecast
from eaco_slurm.core.predict.runtimes import Runtimes
from eaco_slurm.core.reasons import Code, Reason
from eaco_slurm.core.rules import Rules

LIGHT_PCT = 10.0  # the utilisation of the kindest partner that a job can hope for
SHARES_WELL = Reason(Code.JOINS, "it shares well, where the peaks of memory fit")


class Terms(NamedTuple):
    """What decides, beside the history, whether a job shares."""

    max_slowdown: float
    restartable: bool
    rules: Rules
    nodes: Iterable[Node]
    now_s: float


def foresee(
    signature: Signature, gpus: int | None, terms: Terms, history: tuple[Profiles, Runtimes, Interference]
) -> Forecast:
    profiles, runtimes, interference = history
    gpus = gpus or profiles.latest_size(signature)
    level, past = runtimes.past(signature, gpus)
    runtime_s = median(runtime_s for runtime_s, _ in past) if past else None
    profile = profiles.find(signature, gpus) if gpus else None
    nearest = "" if profile and profile.peak_is_sure else profiles.nearest(signature)
    if profile is None:
        known = "its memory and utilisation are not known yet" if past else "the history does not know it"
        if profiles.has_died(signature):
            known = "it ran out of memory beside another job"
        reason = f"{known}, so it starts alone and is measured"
        return Forecast(level, len(past), False, reason, runtime_s, nearest=nearest, code=Code.UNMEASURED)
    company = _Company(signature, profile, terms, interference)
    why_not_at_all = company.why_not_at_all()
    why = why_not_at_all or company.why_not_with_its_like() or SHARES_WELL
    return Forecast(
        "exact" if level == "exact" else "workload",
        max(len(past) if level != "name" else 0, profile.runs),
        why_not_at_all is None,
        why.sentence,
        runtime_s,
        profile.util_pct,
        profile.peak_memory_mib,
        profile.power_w,
        company.beside_its_like if company.two_fit else None,
        peak_is_sure=profile.peak_is_sure,
        nearest=nearest,
        code=why.code,
    )


class _Company:
    """The checks of `place.admission` that need no particular host, on the GPU model on which the job last ran."""

    def __init__(self, signature: Signature, profile: Profile, terms: Terms, interference: Interference) -> None:
        self._user, self._profile, self._terms, self._interference = signature.user, profile, terms, interference
        self._workload = workload_of(signature, "")
        rules = terms.rules
        margin = rules.memory_margin if profile.peak_is_sure else max(rules.unsure_memory_margin, rules.memory_margin)
        self._room_mib = profile.peak_memory_mib * margin
        sizes_mib = (node.gpu_memory_mib for node in terms.nodes if profile.model in ("", node.model))
        self._gpu_mib = min(sizes_mib, default=math.inf)
        self.two_fit = 2 * self._room_mib <= self._gpu_mib
        slowdowns, _ = interference.predict([self._workload] * 2, 2 * profile.util_pct, profile.model)
        self.beside_its_like = slowdowns[0].value

    def why_not_at_all(self) -> Reason | None:
        profile, budget = self._profile, self._terms.max_slowdown
        if self._room_mib >= self._gpu_mib:
            needs = f"{self._room_mib:.0f} of a GPU's {self._gpu_mib:.0f} MiB"
            return Reason(Code.MEMORY, f"its peak and its margin need {needs}, which leaves none for another job")
        kindest = self._interference.hinge(profile.model, self._user).predict(2, profile.util_pct + LIGHT_PCT)
        if min(self.beside_its_like, kindest) > budget:
            return Reason(Code.BUDGET, f"company would slow it beyond its budget of {budget:g}")
        return None

    def why_not_with_its_like(self) -> Reason | None:
        profile, terms = self._profile, self._terms
        if not self.two_fit:
            need = f"{2 * self._room_mib:.0f} of a GPU's {self._gpu_mib:.0f} MiB"
            return Reason(Code.MEMORY, f"it can share only with smaller jobs, since two like it need {need}")
        bans = self._interference.bans
        if bans.has_clashes(self._workload) and bans.clashes(self._workload, [self._workload], terms.now_s):
            return Reason(Code.FAILED_BEFORE, "it can share only with other jobs, since two like it clashed on a node")
        if bans.has_failed(self._workload, [self._workload], profile.model, terms.max_slowdown, terms.now_s):
            return Reason(Code.FAILED_BEFORE, "it can share only with other jobs, since two like it did badly before")
        if self.beside_its_like > terms.max_slowdown:
            slowed = f"{self.beside_its_like:.2f} times as long"
            return Reason(Code.BUDGET, f"it can share with lighter jobs; beside one like it, it would run {slowed}")
        if profile.util_pct >= terms.rules.max_util_pct:
            return Reason(Code.BUSY, f"it can join lighter jobs, and at {profile.util_pct:.0f}% busy it takes no guest")
        return None if terms.restartable else self._why_it_needs_consent()

    def _why_it_needs_consent(self) -> Reason | None:
        both_pct = 2 * self._profile.util_pct
        was_measured = self._interference.has_seen([self._workload] * 2, self._profile.model)
        has_held = was_measured and self.beside_its_like + HELD_MARGIN <= self._terms.max_slowdown
        if both_pct <= WIDE_MARGIN_PCT or has_held:
            return None
        if both_pct <= WAITING_MARGIN_PCT:
            when = "only if it would otherwise wait, or with consent to restarts"
        else:
            when = "only with consent to restarts"
        return Reason(Code.NO_CONSENT, f"it can share with lighter jobs, and joins one like it {when}")
