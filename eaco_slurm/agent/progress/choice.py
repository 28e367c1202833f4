"""Chooses the counter that stands for a log's progress.

The choice goes by the text, line by line, and not by when the lines come. So each run of a workload counts in the same
unit, however fast it goes and however its output is buffered.
"""

import math
from collections.abc import Sequence

from eaco_slurm.agent.progress.counter import EVEN_RISES, FRACTION_DIGITS, Counter
from eaco_slurm.agent.progress.fields import Field, Identity, Kind, numbers_in

MAX_COUNTERS = 256
MAX_DIGITS = 15
MAX_UNNAMED = 10**9  # larger ones are timestamps or ids
TAKEOVER = 2  # how many times more lines than the lead ever had must show another counter, and not the lead

_Key = tuple[Identity, int]


class Choice:
    def __init__(self) -> None:
        self.lead: Counter | None = None
        self.has_given_speed = False  # then the unit must stay
        self._counters: dict[_Key, Counter] = {}
        self._rises_since_lead: dict[Counter, int] = {}
        self._seen_since_gap: set[Counter] | None = None  # None before the first gap

    @property
    def is_in_doubt(self) -> bool:
        """Whether a better counter than a bare lead may yet prove itself."""
        if self.lead is None or self.lead.identity.kind is not Kind.BARE:
            return False
        return any(counter.rises > 0 and _outranks_bare(counter) for counter in self._counters.values())

    def skip(self) -> None:
        """Some lines were not read."""
        self._seen_since_gap = set()

    def see(self, fields: Sequence[Field], line: bytes) -> bool:
        """Whether the lead moved on in this line."""
        if self.lead and self._is_final(self.lead):
            fields = [field for field in fields if field.identity == self.lead.identity]
        if not fields:
            return False
        numbers = numbers_in(line)
        moved = [counter for field in fields if (counter := self._see_field(field, numbers))]
        if self.lead in moved:
            self._rises_since_lead.clear()
            return True
        for counter in moved:
            self._rises_since_lead[counter] = self._rises_since_lead.get(counter, 0) + 1
            if counter.is_proven() and self._displaces_lead(counter):
                self.lead = self._best_beside(counter)
                self._rises_since_lead.clear()
                self.has_given_speed = False
                return self.lead in moved
        return False

    def _is_final(self, lead: Counter) -> bool:
        return self.has_given_speed and lead.identity.kind is not Kind.BARE

    def _displaces_lead(self, counter: Counter) -> bool:
        """Only a lead that counted some preparation gives way."""
        if self.lead is None:
            return True
        rises = self._rises_since_lead[counter]
        if self.lead.identity.kind is Kind.BARE and counter.identity.kind is not Kind.BARE:
            return _outranks_bare(counter) or rises >= EVEN_RISES
        return not self.has_given_speed and rises > TAKEOVER * self.lead.rises

    def _best_beside(self, proven: Counter) -> Counter:
        """Of the counters that rise together, the same one wins whichever of their lines was read first."""
        peers = [
            counter
            for counter in self._rises_since_lead
            if counter is proven or (counter.is_proven(spare=1) and counter is not self.lead)
        ]
        return min(peers, key=lambda counter: counter.identity)

    def _see_field(self, field: Field, numbers: Sequence[bytes]) -> Counter | None:
        """The field's counter, if it moved on."""
        if not (reading := _read(field, numbers)):
            return None
        value, total = reading
        key = field.identity, _size_class(total)
        if not (counter := self._counters.get(key)):
            self._add(key, Counter(field.identity, value, total))
            return None
        if field.identity.kind is Kind.EPOCH_FRACTION:
            counter.see_fraction(len(numbers[field.place + 1]))
        after_gap = False
        if self._seen_since_gap is not None and counter not in self._seen_since_gap:
            self._seen_since_gap.add(counter)
            after_gap = True
        return counter if counter.see(value, total, after_gap) else None

    def _add(self, key: _Key, counter: Counter) -> None:
        if len(self._counters) == MAX_COUNTERS:
            by_worth = sorted(self._counters.items(), key=lambda item: (item[1] is not self.lead, -item[1].rises))
            self._counters = dict(by_worth[: MAX_COUNTERS // 4])
            self._rises_since_lead.clear()
            self.skip()
        self._counters[key] = counter
        if self._seen_since_gap is not None:
            self._seen_since_gap.add(counter)


def _outranks_bare(counter: Counter) -> bool:
    """Whole epochs do not, since a bare counter may be the steps within them."""
    return counter.identity.kind not in (Kind.BARE, Kind.EPOCH)


def _read(field: Field, numbers: Sequence[bytes]) -> tuple[int, int | None] | None:
    """The value and its total. None if no counter could have them."""
    digits = numbers[field.place]
    if len(digits) > MAX_DIGITS:
        return None
    if field.identity.kind is Kind.EPOCH_FRACTION:
        return int(digits + numbers[field.place + 1][:FRACTION_DIGITS].ljust(FRACTION_DIGITS, b"0")), None
    value = int(digits)
    if field.has_total:
        total = int(numbers[field.place + 1])
        return (value, total) if 0 < total < 10**MAX_DIGITS and value <= total else None
    if value >= MAX_UNNAMED and field.identity.kind is not Kind.STEP:
        return None
    return value, None


def _size_class(total: int | None) -> int:
    """Training and evaluation differ in their totals. With batches of varying size, so do epochs, but little."""
    return -1 if total is None else round(4 * math.log2(total))
