"""The room on each node during one cycle, with the placements of that cycle counted in."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from eaco_slurm.core.model import Gpu, Node, Promise, Snapshot, Waiting
from eaco_slurm.core.place.capacity import Capacities, Capacity
from eaco_slurm.core.state.budget import Budgets
from eaco_slurm.core.state.job import TrackedJob


class Candidates:
    def __init__(self, snapshot: Snapshot, capacities: Capacities, budgets: Budgets) -> None:
        self.occupancy, self.sharing, self.budgets = capacities.occupancy, snapshot.sharing, budgets
        self.scanned = 0  # at nodes, which is what the searches of this cycle have cost beyond their offers
        self._capacities = capacities
        self._promises: dict[Gpu, list[Promise]] = {}
        self._tentative: list[TrackedJob] = []
        self._spent: dict[str, tuple[int, int]] = {}  # CPUs and RAM
        self._turn = 0
        self._with_free_gpus: dict[str, Capacity] = {}
        self._hosting: dict[str, Capacity] = {}
        self._empty: dict[str, Node] | None = None
        for promise in snapshot.promises:
            for gpu in promise.gpus:
                self._promises.setdefault(gpu, []).append(promise)
        for node in self.occupancy.nodes_in_use():
            self._list(node)

    def in_use(self, waiting: Waiting, as_guest: bool, most: int) -> list[Capacity]:
        """Nodes in use that might hold the job: at most `most` with free GPUs, and as many with hosts."""
        gpus, sharing_group = waiting.job.gpus_per_node, waiting.job.sharing_group
        self.scanned += len(self._with_free_gpus)
        with_free_gpus = [capacity for capacity in self._with_free_gpus.values() if len(capacity.free) >= gpus]
        found = list(islice(self._allowed(waiting, with_free_gpus), most))
        if as_guest and self._hosting:
            self.scanned += len(self._hosting)
            # Each search starts where the last one was cut short, so that all hosts get their turn.
            capacities, turn = self._hosting.values(), self._turn % len(self._hosting)
            hosting = (
                capacity
                for capacity in chain(islice(capacities, turn, None), islice(capacities, turn))
                if len(capacity.free) < gpus <= capacity.places
                and (
                    capacity.open[0].sharing_group == sharing_group
                    or any(company.sharing_group == sharing_group for company in capacity.open)
                )
            )
            hosts = list(islice(self._allowed(waiting, hosting), most))
            self._turn += most if len(hosts) == most else 0
            found += hosts
        return found

    def empty(self, waiting: Waiting) -> Iterator[Capacity]:
        """Nodes with no job that could hold this one, the cheapest to run first."""
        if self._empty is None:
            self._empty = {
                node.name: node for node in self._capacities.cheapest_first() if self.occupancy.is_empty(node.name)
            }
        self.scanned += len(self._empty)
        gpus = waiting.job.gpus_per_node
        nodes = (node for node in self._empty.values() if node.gpu_count - len(node.closed) >= gpus)
        return self._allowed(waiting, (self._capacities.of(node, self.budgets) for node in nodes))

    def promised_to(self, gpu: Gpu, rank: float, end_s: float) -> str | None:
        """Whose promise a job of `rank` would break by holding this GPU until `end_s`."""
        return next((p.to for p in self._promises.get(gpu, ()) if p.rank > rank and end_s > p.by_s), None)

    def has_promises(self) -> bool:
        return bool(self._promises)

    def take(self, tracked: TrackedJob, waiting: Waiting, gpus: tuple[Gpu, ...]) -> None:
        self.occupancy.add(tracked, gpus)
        self._tentative.append(tracked)
        for name in dict.fromkeys(gpu.node for gpu in gpus):
            cpus, ram_mib = self._spent.get(name, (0, 0))
            self._spent[name] = cpus + waiting.cpus, ram_mib + waiting.ram_mib
            if self._empty:
                self._empty.pop(name, None)
            self._list(self.occupancy.nodes[name])

    def clear(self) -> None:
        """Take this cycle's placements off the occupancy: only a snapshot can say that they happened."""
        for tracked in self._tentative:
            self.occupancy.remove(tracked)

    def _list(self, node: Node) -> None:
        capacity = self._capacities.of(node, self.budgets)
        for capacities, listed in ((self._with_free_gpus, capacity.free), (self._hosting, capacity.open)):
            if listed:
                capacities[node.name] = capacity
            elif node.name in capacities:
                del capacities[node.name]

    def _allowed(self, waiting: Waiting, capacities: Iterable[Capacity]) -> Iterator[Capacity]:
        if waiting.nodes is None and not waiting.cpus and not waiting.ram_mib:
            return iter(capacities)
        return (capacity for capacity in capacities if self._allows(waiting, capacity.node))

    def _allows(self, waiting: Waiting, node: Node) -> bool:
        if waiting.nodes is not None and node.name not in waiting.nodes:
            return False
        cpus, ram_mib = self._spent.get(node.name, (0, 0))
        return waiting.cpus <= max(node.free_cpus - cpus, 0) and waiting.ram_mib <= max(node.free_ram_mib - ram_mib, 0)
