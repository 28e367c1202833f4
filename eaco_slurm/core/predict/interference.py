"""How much jobs on one GPU slow each other: the same set seen before, else a hinge on their summed utilisation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from eaco_slurm.core.model import Signature
from eaco_slurm.core.predict.recent import Recent
from eaco_slurm.core.predict.records import Outcome
from eaco_slurm.core.predict.statistics import Estimate

# The paper's six sets on V100s (arXiv 2412.08294): jobs, summed utilisation alone in percent, slowdown.
PAPER_SETS = (
    (2, 41.33, 1.0352),
    (2, 52.73, 1.0301),
    (2, 59.18, 1.0387),
    (3, 52.50, 1.0844),
    (3, 63.90, 1.0826),
    (4, 100.51, 1.2450),
)
KNEE_PCT = 80.0  # kernels collide well before the GPU is busy all the time
PRIOR_ERROR = 0.025  # the paper's sets fit far better, but they are four models on one kind of GPU
PRIOR_WEIGHT = 10.0  # in outcomes
SURPRISE = 0.08  # the most that one outcome can count as wrong, unless the model's error is larger already
FORGETTING = 0.998

Workload = tuple[str, str]


def workload_of(signature: Signature, job_id: str) -> Workload:
    """A job with no signature is a workload of its own."""
    return (signature.user, signature.workload) if signature.workload else ("", job_id)


class Hinge:
    """slowdown = 1 + per_job * (jobs - 1) + per_load * max(0, utilisation - knee), fitted by least squares."""

    def __init__(self, sets: Iterable[tuple[int, float, float]] = PAPER_SETS) -> None:
        # Time-slicing alone implies a slope of one past saturation; that decides where the sets say nothing.
        self._xx, self._xy, self._yy = 1e-9, 0.0, 1e-3
        self._xz, self._yz = 0.0, 1e-3
        for jobs, util_pct, slowdown in sets:
            self._add(jobs, util_pct, slowdown)
        self._variance, self._weight = PRIOR_ERROR**2, PRIOR_WEIGHT
        self.error = PRIOR_ERROR
        self._solve()

    def predict(self, jobs: int, util_pct: float) -> float:
        return 1 + self.per_job * (jobs - 1) + self.per_load * max(0.0, util_pct - KNEE_PCT) / 100

    def most_util_pct(self, jobs: int, slowdown: float) -> float:
        """The summed utilisation up to which so many jobs keep to `slowdown`."""
        spare = slowdown - self.predict(jobs, 0)
        return KNEE_PCT + 100 * spare / max(self.per_load, 1e-3) if spare >= 0 else 0.0

    def learn(self, jobs: int, util_pct: float, slowdowns: Sequence[float]) -> None:
        predicted, most = self.predict(jobs, util_pct), max(SURPRISE, 2 * self.error)
        misses = [min(max(slowdown - predicted, -most), most) for slowdown in slowdowns]
        self._xx, self._xy, self._yy, self._xz, self._yz, self._weight = (
            FORGETTING * total for total in (self._xx, self._xy, self._yy, self._xz, self._yz, self._weight)
        )
        self._add(jobs, util_pct, predicted + sum(misses) / len(misses))
        self._weight += 1
        self._variance += (sum(miss**2 for miss in misses) / len(misses) - self._variance) / self._weight
        self.error = max(math.sqrt(self._variance), PRIOR_ERROR / 10)
        self._solve()

    def _add(self, jobs: int, util_pct: float, slowdown: float) -> None:
        x, y, z = jobs - 1, max(0.0, util_pct - KNEE_PCT) / 100, slowdown - 1
        self._xx += x * x
        self._xy += x * y
        self._yy += y * y
        self._xz += x * z
        self._yz += y * z

    def _solve(self) -> None:
        # The small terms keep the slope at one when forgetting has worn away every loaded set.
        yy, yz = self._yy + 1e-6, self._yz + 1e-6
        determinant = self._xx * yy - self._xy**2
        self.per_job = max((self._xz * yy - yz * self._xy) / determinant, 0.0)
        self.per_load = max((yz * self._xx - self._xz * self._xy) / determinant, 0.0)


@dataclass(slots=True)
class SeenSet:
    slowdowns: dict[Workload, tuple[float, int]] = field(default_factory=dict)  # mean and count
    power_w: float | None = None


class Interference:
    def __init__(self) -> None:
        self._hinges: dict[str, Hinge] = {}
        # A set is filed under the user of its first workload.
        self._seen: Recent[SeenSet] = Recent()
        self._failed: Recent[set[tuple[Workload, ...]]] = Recent()  # for each workload, the sets that were undone

    def hinge(self, model: str) -> Hinge:
        if model not in self._hinges:
            self._hinges[model] = Hinge()
        return self._hinges[model]

    def learn(self, outcome: Outcome) -> None:
        workloads = [workload_of(member.signature, member.job) for member in outcome.members]
        key = tuple(sorted(workloads))
        if outcome.failed:
            for user, name in key:
                self._failed.renew(user, name, set()).add(key)
        observed = [(w, m.slowdown) for w, m in zip(workloads, outcome.members, strict=True) if m.slowdown]
        if not observed or len(key) < 2:
            return
        util_pct = sum(member.util_pct for member in outcome.members)
        self.hinge(outcome.model).learn(len(key), util_pct, [slowdown for _, slowdown in observed])
        seen = self._seen.renew(key[0][0], (outcome.model, key), SeenSet())
        seen.power_w = outcome.power_w or seen.power_w
        for workload, slowdown in observed:
            mean, count = seen.slowdowns.get(workload, (0.0, 0))
            seen.slowdowns[workload] = mean + (slowdown - mean) / (count + 1), min(count + 1, 8)

    def has_failed(self, guest: Workload, hosts: Sequence[Workload]) -> bool:
        """Whether the guest was undone beside these hosts, or beside some of them."""
        failed = self._failed.get(*guest)
        return failed is not None and any(
            tuple(sorted((guest, *some))) in failed
            for count in range(len(hosts))
            for some in combinations(hosts, count + 1)
        )

    def predict(
        self, workloads: Sequence[Workload], util_pct: float, model: str
    ) -> tuple[list[Estimate], float | None]:
        """Each workload's slowdown in this set, and the set's watts above idle if they were ever measured."""
        hinge = self.hinge(model)
        general = Estimate(hinge.predict(len(workloads), util_pct), hinge.error)
        key = tuple(sorted(workloads))
        seen = self._seen.get(key[0][0], (model, key))
        if seen is None:
            return [general] * len(workloads), None
        return [_blend(general, *seen.slowdowns.get(workload, (0.0, 0))) for workload in workloads], seen.power_w


def _blend(general: Estimate, seen: float, count: int) -> Estimate:
    """A trial is a few noisy readings, so the model keeps a say until the set has been seen several times."""
    if not count:
        return general
    value = general.value + (seen - general.value) * count / (count + 0.5)
    return Estimate(max(value, 1.0), min(general.error, PRIOR_ERROR))
