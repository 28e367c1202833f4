"""One number of a log, followed from line to line to see whether it rises steadily."""

import math
from collections import deque

from eaco_slurm.agent.progress.bar import BLURS_PER_STRETCH
from eaco_slurm.agent.progress.fields import Identity, Kind

EVEN_RISES = 4  # this many equal rises in a row prove a counter
UNEVEN_RISES = 10  # as from a job that logs by the clock; noise rises so often in a row once in 40 million tries
JUMP = 10  # a rise this many times the last is no work: the job resumed, or another program shares the log
FRACTION_DIGITS = 9  # a fraction of an epoch is counted in whole billionths


class Counter:
    def __init__(self, identity: Identity, value: int, total: int | None) -> None:
        self.identity = identity
        self.value = value
        self.total = total
        self.rises = 0
        self.has_wrapped = False
        self.jumped = False  # its last move says nothing of the work done
        self._stride = 0
        self._rises_since_wrap = 0
        self._rises_in_a_row = 0
        self._even_rises_in_a_row = 0
        self._first_value = value
        self._always_even = True
        self._last_digits: deque[int] = deque(maxlen=4)  # what the last digit of each recent fraction is worth

    @property
    def could_be_clock(self) -> bool:
        """Neither its name nor a total says what it counts, so it must always rise by the same amount."""
        return self.identity.kind in (Kind.BESIDE_METRIC, Kind.BARE) and self.total is None

    @property
    def units(self) -> int:
        """How much its value rises for each 1 that the log shows."""
        return int(10**FRACTION_DIGITS) if self.identity.kind is Kind.EPOCH_FRACTION else 1

    @property
    def rounding(self) -> int:
        """How far its value may be from the truth. After many equal strides, rounding cannot have hidden much."""
        last_digit = min(self._last_digits, default=0)  # the finest, since trailing zeros are often dropped
        if self._always_even and self.value - self._first_value >= BLURS_PER_STRETCH * last_digit:
            return 0
        return last_digit

    def is_proven(self, spare: int = 0) -> bool:
        """Whether it has risen steadily for long enough, or lacks at most `spare` rises for that."""
        if self._even_rises_in_a_row + spare >= EVEN_RISES:
            return True
        return not self.could_be_clock and self._rises_in_a_row + spare >= UNEVEN_RISES

    def see_fraction(self, digits: int) -> None:
        self._last_digits.append(10 ** max(FRACTION_DIGITS - digits, 0))

    def see(self, value: int, total: int | None, after_gap: bool) -> bool:
        """Whether it moved on. A repeat, as from another rank, changes nothing."""
        before, self.value, self.total = self.value, value, total
        self.jumped = False
        if value == before:
            self._always_even = False
            return False
        if 2 * value < before:
            self._wrap()
        elif value < before:
            self._start_over()
            return False
        elif not after_gap:
            self._rise(value - before)
        self.rises += 1
        return True

    def _rise(self, stride: int) -> None:
        is_even = not self._stride or math.isclose(stride, self._stride, rel_tol=0.001)
        if not is_even and (self.could_be_clock or stride > JUMP * self._stride):
            self.jumped = True
            self._start_over()
        self._stride = stride
        self._always_even &= is_even
        self._rises_since_wrap += 1
        self._rises_in_a_row += 1
        self._even_rises_in_a_row = self._even_rises_in_a_row + 1 if is_even else 1

    def _wrap(self) -> None:
        """The turn of an epoch, unless it falls as often as it rises."""
        self.jumped = self.has_wrapped and self._rises_since_wrap < 2
        self.has_wrapped = True
        self._rises_since_wrap = 0
        if self.jumped or self.could_be_clock:
            self._start_over()
            return
        if self._even_rises_in_a_row > 1:
            self._even_rises_in_a_row += 1  # it keeps up with the counters beside it that do not wrap
        if self.total is None:
            self._rises_in_a_row = 0  # noise often falls by half

    def _start_over(self) -> None:
        self._rises_in_a_row = self._even_rises_in_a_row = 0
