"""What a GPU shows of its clock and its power limit."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

BUSY_PCT = 50
NEAR_HIGHEST = 0.9  # some GPUs stay a little below their highest clock, and give no reason


@dataclass(frozen=True, slots=True)
class Tuning:
    clocks_mhz: tuple[int, ...] = ()  # those that it supports, lowest first
    clock_mhz: int | None = None
    util_pct: float | None = None
    held_by_setting: bool = False  # a lock or application clocks, by the driver's word
    held_by_power: bool = False
    held_by_nothing: bool = False  # the driver gives no reason for its clock
    limit_mw: int | None = None
    lowest_limit_mw: int | None = None

    @property
    def step_mhz(self) -> int | None:
        steps = [higher - lower for lower, higher in pairwise(self.clocks_mhz)]
        return median_high(steps) if steps else None

    @property
    def looks_locked(self) -> bool:
        """No lock can be read back, and NVML does not promise to give one as a reason. So a slow clock counts too."""
        if self.held_by_setting:
            return True
        if not (self.held_by_nothing and self.clock_mhz and self.clocks_mhz):
            return False
        return (self.util_pct or 0) >= BUSY_PCT and self.clock_mhz < NEAR_HIGHEST * self.clocks_mhz[-1]

    def supported_mhz(self, wanted_mhz: float) -> int:
        """Rounded up, so that a job is never slower than was asked."""
        return next((mhz for mhz in self.clocks_mhz if mhz >= wanted_mhz), self.clocks_mhz[-1])
