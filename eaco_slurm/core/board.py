"""The room on each node during one cycle, with the placements of that cycle counted in."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from eaco_slurm.core.model import Gpu, Node, Promise, Snapshot, Waiting
from eaco_slurm.core.outlook import Outlooks
from eaco_slurm.core.rooms import Room, Rooms
from eaco_slurm.core.tenant import Tenant


class Board:
    def __init__(self, snapshot: Snapshot, rooms: Rooms, outlooks: Outlooks) -> None:
        self.floor, self.sharing, self.outlooks = rooms.floor, snapshot.sharing, outlooks
        self.glances = 0  # at nodes, which is what the searches of this cycle have cost beyond their offers
        self._rooms = rooms
        self._promises: dict[Gpu, list[Promise]] = {}
        self._tentative: list[Tenant] = []
        self._spent: dict[str, tuple[int, int]] = {}  # CPUs and RAM
        self._turn = 0
        self._roomy: dict[str, Room] = {}
        self._hosting: dict[str, Room] = {}
        self._empty: dict[str, Node] | None = None
        for promise in snapshot.promises:
            for gpu in promise.gpus:
                self._promises.setdefault(gpu, []).append(promise)
        for node in self.floor.nodes_in_use():
            self._list(node)

    def candidates(self, waiting: Waiting, as_guest: bool, most: int) -> list[Room]:
        """Nodes in use that might hold the job: at most `most` with free GPUs, and as many with hosts."""
        gpus, circle = waiting.job.gpus_per_node, waiting.job.circle
        self.glances += len(self._roomy)
        roomy = [room for room in self._roomy.values() if len(room.free) >= gpus]
        found = list(islice(self._allowed(waiting, roomy), most))
        if as_guest and self._hosting:
            self.glances += len(self._hosting)
            # Each search starts where the last one was cut short, so that all hosts get their turn.
            rooms, turn = self._hosting.values(), self._turn % len(self._hosting)
            hosting = (
                room
                for room in chain(islice(rooms, turn, None), islice(rooms, turn))
                if len(room.free) < gpus <= room.places
                and (room.open[0].circle == circle or any(company.circle == circle for company in room.open))
            )
            hosts = list(islice(self._allowed(waiting, hosting), most))
            self._turn += most if len(hosts) == most else 0
            found += hosts
        return found

    def empty_rooms(self, waiting: Waiting) -> Iterator[Room]:
        """Nodes with no job that could hold this one, the cheapest to run first."""
        if self._empty is None:
            self._empty = {node.name: node for node in self._rooms.cheapest_first() if self.floor.is_empty(node.name)}
        self.glances += len(self._empty)
        gpus = waiting.job.gpus_per_node
        nodes = (node for node in self._empty.values() if node.gpu_count - len(node.closed) >= gpus)
        return self._allowed(waiting, (self._rooms.of(node, self.outlooks) for node in nodes))

    def promised_to(self, gpu: Gpu, rank: float, end_s: float) -> str | None:
        """Whose promise a job of `rank` would break by holding this GPU until `end_s`."""
        return next((p.to for p in self._promises.get(gpu, ()) if p.rank > rank and end_s > p.by_s), None)

    def has_promises(self) -> bool:
        return bool(self._promises)

    def take(self, tenant: Tenant, waiting: Waiting, gpus: tuple[Gpu, ...]) -> None:
        self.floor.add(tenant, gpus)
        self._tentative.append(tenant)
        for name in dict.fromkeys(gpu.node for gpu in gpus):
            cpus, ram_mib = self._spent.get(name, (0, 0))
            self._spent[name] = cpus + waiting.cpus, ram_mib + waiting.ram_mib
            if self._empty:
                self._empty.pop(name, None)
            self._list(self.floor.nodes[name])

    def clear(self) -> None:
        """Take this cycle's placements off the floor: only a snapshot can say that they happened."""
        for tenant in self._tentative:
            self.floor.remove(tenant)

    def _list(self, node: Node) -> None:
        room = self._rooms.of(node, self.outlooks)
        for rooms, listed in ((self._roomy, room.free), (self._hosting, room.open)):
            if listed:
                rooms[node.name] = room
            elif node.name in rooms:
                del rooms[node.name]

    def _allowed(self, waiting: Waiting, rooms: Iterable[Room]) -> Iterator[Room]:
        if waiting.nodes is None and not waiting.cpus and not waiting.ram_mib:
            return iter(rooms)
        return (room for room in rooms if self._allows(waiting, room.node))

    def _allows(self, waiting: Waiting, node: Node) -> bool:
        if waiting.nodes is not None and node.name not in waiting.nodes:
            return False
        cpus, ram_mib = self._spent.get(node.name, (0, 0))
        return waiting.cpus <= max(node.free_cpus - cpus, 0) and waiting.ram_mib <= max(node.free_ram_mib - ram_mib, 0)
