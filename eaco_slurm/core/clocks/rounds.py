"""Works out what a round cost. A round is a stretch under one lock, between two probes at the free clock."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from eaco_slurm.core.predict.records import CurvePoint
from eaco_slurm.core.predict.statistics import NOISE

SURE = 3.5  # standard deviations that are no noise, but another phase of the job
LEAST_NOISE = 0.005
PRIOR_READINGS = 4  # that the usual noise weighs against a round's own


class Look(NamedTuple):
    """One reading, as far as it bears on the clock."""

    interval_s: float
    speed: float | None
    draw_w: float | None  # of each GPU, with its idle draw
    clock_mhz: float


class Verdict(NamedTuple):
    lost_s: float
    variance_s2: float  # of that
    bound_s: float  # the most that the lock can have cost
    point: CurvePoint | None
    changed: bool  # the job has entered another phase


def judge(before: Sequence[Look], locked: Sequence[Look], after: Sequence[Look], lock_mhz: int) -> Verdict:
    """Time whose speed cannot be set against the probes is charged at the clock's bound."""
    free_mhz = max(look.clock_mhz for look in (*before, *after))
    least_pace = min(lock_mhz / free_mhz, 1.0)
    bound_s = (1 - least_pace) * sum(look.interval_s for look in locked)
    speeds, draws = (_Series(before, locked, after, name) for name in ("speed", "draw_w"))
    changed = speeds.has_moved or draws.has_moved
    pace = speeds.share(changed)
    if pace is not None and not least_pace - SURE * speeds.error <= pace <= 1 + SURE * speeds.error:
        pace, changed = None, True
    power, point = draws.share(changed), None
    if power is not None and not changed:
        point = CurvePoint(lock_mhz, pace, power, min(len(draws.usual), len(before) + len(after)))
    if pace is None:
        return Verdict(bound_s, 0.0, bound_s, point, changed)
    timed_s = sum(interval_s for interval_s, _ in speeds.usual)
    return Verdict(bound_s - timed_s * (pace - least_pace), (timed_s * speeds.error) ** 2, bound_s, point, changed)


class _Series:
    """One figure through a round and its two probes."""

    def __init__(self, before: Sequence[Look], locked: Sequence[Look], after: Sequence[Look], name: str) -> None:
        self._before, self._after = ([v for look in probe if (v := getattr(look, name))] for probe in (before, after))
        self._locked = [(look.interval_s, value) for look in locked if (value := getattr(look, name))]
        self.usual: list[tuple[float, float]] = []  # the locked intervals and values that are alike
        self.has_moved, self.error = False, 0.0
        if not (self._before and self._after and self._locked):
            return
        values = [value for _, value in self._locked]
        noise, typical = _noise(self._before, values, self._after), median(values)
        self.usual = [one for one in self._locked if abs(one[1] / typical - 1) <= SURE * noise]
        gap = abs(math.log(fmean(self._before) / fmean(self._after)))
        self.has_moved = gap > SURE * noise * math.sqrt(1 / len(self._before) + 1 / len(self._after))
        if self.usual:
            # Two rounds share each probe, so over many rounds only one probe counts for each.
            probed = 1 / min(len(self._before), len(self._after))
            weights = sum(interval_s**2 for interval_s, _ in self.usual) / sum(s for s, _ in self.usual) ** 2
            self.error = noise * math.sqrt(probed + weights)

    def share(self, changed: bool) -> float | None:
        """The figure under the lock, against that at the free clock."""
        if not self.usual:
            return None
        locked = fmean([value for _, value in self.usual], [interval_s for interval_s, _ in self.usual])
        if not changed:
            return locked / fmean(self._before + self._after)
        if self.usual[0] is self._locked[0] and self.usual[-1] is not self._locked[-1]:
            return locked / fmean(self._before)  # the change came at the round's end
        return locked / max(fmean(self._before), fmean(self._after))


def _noise(*stretches: list[float]) -> float:
    """Of one reading, from the gaps between neighbours. Their median is blind to a change of phase."""
    gaps = [abs(math.log(b / a)) for values in stretches for a, b in pairwise(values)]
    seen = 1.05 * median(gaps) if gaps else NOISE  # for normal noise the median gap is 0.95 standard deviations
    variance = (PRIOR_READINGS * NOISE**2 + len(gaps) * seen**2) / (PRIOR_READINGS + len(gaps))
    return max(math.sqrt(variance), LEAST_NOISE)
