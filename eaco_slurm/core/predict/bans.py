"""The sets of workloads that have failed together, and are not tried again for a while."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from eaco_slurm.core.predict.recent import Recent
from eaco_slurm.core.predict.records import Outcome, Workload

BAN_S = 14 * 86400.0


class Ban(NamedTuple):
    until: float
    max_slowdown: float  # it holds for budgets up to this one


class Bans:
    def __init__(self) -> None:
        # Each is filed under every workload that it names.
        self._sets: Recent[dict[tuple[str, tuple[Workload, ...]], Ban]] = Recent()  # by GPU model and set
        self._clashes: Recent[dict[Workload, float]] = Recent()  # until when

    def learn(self, outcome: Outcome, workloads: Sequence[Workload], now_s: float) -> None:
        if outcome.clashed:
            died, *others = workloads
            for other in others:
                self._clashes.renew(*died, {})[other] = self._clashes.renew(*other, {})[died] = now_s + BAN_S
        elif outcome.failed:
            key = tuple(sorted(workloads))
            for workload in key:
                bans = self._sets.renew(*workload, {})
                bans[outcome.model, key] = Ban(now_s + BAN_S, outcome.max_slowdown or math.inf)
                for expired in [known for known, ban in bans.items() if ban.until <= now_s]:
                    del bans[expired]

    def has_failed(
        self, guest: Workload, hosts: Sequence[Workload], model: str, max_slowdown: float, now_s: float
    ) -> bool:
        """Whether the guest failed beside these hosts, or beside some of them. `max_slowdown` is their tightest."""
        bans = self._sets.get(*guest)
        if bans is None:
            return False
        found = (bans.get((on, key)) for key in _sets_with(guest, hosts) for on in (model, ""))
        return any(ban and now_s < ban.until and max_slowdown <= ban.max_slowdown for ban in found)

    def has_clashes(self, workload: Workload) -> bool:
        return self._clashes.get(*workload) is not None

    def clashes(self, workload: Workload, on_node: Iterable[Workload], now_s: float) -> bool:
        """Whether it has met one of these on a node, and one of the two died of that, as over a port."""
        until = self._clashes.get(*workload) or {}
        return any(now_s < until.get(other, 0.0) for other in on_node)


def _sets_with(guest: Workload, hosts: Sequence[Workload]) -> Iterator[tuple[Workload, ...]]:
    for count in range(len(hosts)):
        for some in combinations(hosts, count + 1):
            yield tuple(sorted((guest, *some)))
