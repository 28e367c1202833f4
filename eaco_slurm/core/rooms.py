"""What each node has to offer. A survey is kept until the node's jobs change or its estimates grow old."""

import math
from dataclasses import dataclass

from eaco_slurm.core.admission import load_of, why_no_host
from eaco_slurm.core.floor import Company, Floor
from eaco_slurm.core.model import Node
from eaco_slurm.core.outlook import Outlooks
from eaco_slurm.core.pricing import End, last_end, static_w

FRESH = 0.05  # of the time until the node empties: how long a survey holds


@dataclass(frozen=True, slots=True)
class Room:
    node: Node
    companies: list[Company]
    free: tuple[int, ...]
    open: tuple[Company, ...]  # those that can take a guest
    places: int  # GPUs that are free or open
    load: float  # of the busiest open company
    ends_s: float
    spread_s: float
    holds_until_s: float

    def end(self, now_s: float) -> End:
        return End(max(self.ends_s - now_s, 0.0), self.spread_s)


class Rooms:
    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self._surveys: dict[str, Room] = {}
        self._ranked: list[Node] = []
        self._ranked_from: dict[str, Node] | None = None

    def of(self, node: Node, outlooks: Outlooks) -> Room:
        room, companies = self._surveys.get(node.name), self.floor.companies(node.name)
        current = room is not None and room.companies is companies and (room.node is node or room.node == node)
        if room is None or not current or outlooks.now_s >= room.holds_until_s:
            room = self._surveys[node.name] = self._survey(node, companies, outlooks)
        return room

    def cheapest_first(self) -> list[Node]:
        if self._ranked_from is not self.floor.nodes:
            self._ranked_from = self.floor.nodes
            nodes = (node for node in self.floor.nodes.values() if node.gpu_count)
            self._ranked = sorted(nodes, key=lambda node: (not node.awake, static_w(node) / node.gpu_count))
        return self._ranked

    def _survey(self, node: Node, companies: list[Company], outlooks: Outlooks) -> Room:
        now_s, barred = outlooks.now_s, node.closed | node.no_guests
        free, hosting, settled = tuple(self.floor.free_slots(node)), [], True
        for company in companies:
            if why_no_host(company.tenants, node, now_s) is None:
                if slots := tuple(slot for slot in company.slots if slot not in barred) if barred else company.slots:
                    hosting.append(Company(company.tenants, slots))
            elif not all(tenant.is_settled(now_s) for tenant in company.tenants):
                settled = False
        places = len(free) + sum(len(company.slots) for company in hosting)
        end = last_end([tenant for company in companies for tenant in company.tenants] if places else [], outlooks)
        holds_s = min(FRESH * end.in_s or math.inf, outlooks.rules.stint_s) if settled else 0.0
        load = max((load_of(company.tenants, node) for company in hosting), default=0.0)
        ends_s = now_s + end.in_s if end.in_s else -math.inf
        # Even an unsettled node is surveyed only once in a cycle.
        until_s = math.nextafter(now_s + holds_s, math.inf)
        return Room(node, companies, free, tuple(hosting), places, load, ends_s, end.spread_s, until_s)
