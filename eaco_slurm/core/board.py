"""The room on each node during one cycle, with the placements of that cycle counted in."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from eaco_slurm.core.admission import why_no_host
from eaco_slurm.core.floor import Company, Floor
from eaco_slurm.core.model import Gpu, Node, Promise, Snapshot, Waiting
from eaco_slurm.core.pricing import static_w
from eaco_slurm.core.tenant import Tenant


@dataclass(slots=True)
class Room:
    node: Node
    cpus: int
    ram_mib: int
    free: list[int]
    open: list[Company]  # those that can take a guest
    places: int = 0  # GPUs that are free or open


class Board:
    def __init__(self, snapshot: Snapshot, floor: Floor) -> None:
        self.floor, self.sharing = floor, snapshot.sharing
        self._rooms: dict[str, Room] = {}
        self._promises: dict[Gpu, list[Promise]] = {}
        self._tentative: list[Tenant] = []
        self._turn = 0
        self._used: list[Room] = []
        self._empty: list[Node] = []
        for promise in snapshot.promises:
            for gpu in promise.gpus:
                self._promises.setdefault(gpu, []).append(promise)
        for node in snapshot.nodes:
            if floor.is_empty(node.name):
                self._empty.append(node)
            elif (room := self.room(node)).places:
                self._used.append(room)
        self._used.sort(key=lambda room: len(room.free))
        self._empty.sort(key=lambda node: (not node.awake, static_w(node) / max(node.gpu_count, 1)))

    def room(self, node: Node) -> Room:
        room = self._rooms.get(node.name)
        if room is None:
            room = self._rooms[node.name] = Room(node, node.free_cpus, node.free_ram_mib, [], [])
            self._survey(room)
        return room

    def candidates(self, waiting: Waiting, as_guest: bool, most: int) -> Iterator[Room]:
        """Nodes in use that might hold the job, at most `most` with free GPUs and as many with hosts."""
        gpus, circle = waiting.job.gpus_per_node, waiting.job.circle
        roomy = (room for room in self._used if len(room.free) >= gpus)
        yield from islice(self._allowed(waiting, roomy), most)
        if as_guest:
            # Each search starts where the last one was cut short, so that all hosts get their turn.
            turn = self._turn % len(self._used) if self._used else 0
            hosting = (
                room
                for room in chain(self._used[turn:], self._used[:turn])
                if len(room.free) < gpus <= room.places
                and any(company.tenants[0].job.circle == circle for company in room.open)
            )
            found = list(islice(self._allowed(waiting, hosting), most))
            self._turn += most if len(found) == most else 0
            yield from found

    def empty_rooms(self, waiting: Waiting) -> Iterator[Room]:
        """Nodes with no job that could hold this one, the cheapest to run first."""
        gpus = waiting.job.gpus_per_node
        rooms = (self.room(node) for node in self._empty if node.gpu_count >= gpus)
        return self._allowed(waiting, (room for room in rooms if len(room.free) >= gpus))

    def promised_to(self, gpu: Gpu, rank: float, end_s: float) -> str | None:
        """Whose promise a job of `rank` would break by holding this GPU until `end_s`."""
        return next((p.to for p in self._promises.get(gpu, ()) if p.rank > rank and end_s > p.by_s), None)

    def is_promised(self) -> bool:
        return bool(self._promises)

    def take(self, tenant: Tenant, waiting: Waiting, gpus: tuple[Gpu, ...]) -> None:
        for name in dict.fromkeys(gpu.node for gpu in gpus):
            node = self.floor.nodes[name]
            room = self.room(node)
            room.cpus -= waiting.cpus
            room.ram_mib -= waiting.ram_mib
            if self.floor.is_empty(name):
                self._empty = [other for other in self._empty if other is not node]
                self._used.append(room)
        self.floor.add(tenant, gpus)
        self._tentative.append(tenant)
        self.resurvey(gpus)

    def resurvey(self, gpus: Iterable[Gpu]) -> None:
        for name in {gpu.node for gpu in gpus} & self._rooms.keys():
            self._survey(self._rooms[name])

    def clear(self) -> None:
        """Take this cycle's placements off the floor: only a snapshot can say that they happened."""
        for tenant in self._tentative:
            self.floor.remove(tenant)

    def _survey(self, room: Room) -> None:
        node = room.node
        room.free, room.open = self.floor.free_slots(node), []
        barred = node.closed | node.no_guests
        for company in self.floor.companies(node.name) if self.sharing else ():
            if why_no_host(company.tenants, node) is None:
                slots = tuple(slot for slot in company.slots if slot not in barred) if barred else company.slots
                if slots:
                    room.open.append(Company(company.tenants, slots) if barred else company)
        room.places = len(room.free) + sum(len(company.slots) for company in room.open)

    @staticmethod
    def _allowed(waiting: Waiting, rooms: Iterable[Room]) -> Iterator[Room]:
        nodes = waiting.nodes
        return (
            room
            for room in rooms
            if (nodes is None or room.node.name in nodes)
            and max(room.cpus, 0) >= waiting.cpus
            and max(room.ram_mib, 0) >= waiting.ram_mib
        )


def lone_end_s(waiting: Waiting, now_s: float) -> float:
    """The latest end of a job that starts now and never shares."""
    limit_s = waiting.job.time_limit_s or waiting.job.max_runtime_s
    return math.inf if limit_s is None else now_s + limit_s
