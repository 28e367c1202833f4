"""Works out when the waiting jobs can start at the latest, by time limits, so that no guest makes that later.

Slurm's own planned starts are of no use here: its backfill believes that a GPU with shards in use is free.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from eaco_slurm.core.model import Gpu, Promise
from eaco_slurm.daemon.lineup import Lineup, Usher
from eaco_slurm.daemon.survey import World

MAX_PLANNED = 200  # the highest ranking; Slurm's backfill too looks only so deep
_MOVING = ("None", "Resources", "Priority", "BeginTime", "Dependency", "Nodes required", "ReqNodeNotAvail")


@dataclass(frozen=True, slots=True)
class Booking:
    promise: Promise
    cpus: int = 0  # that the job needs on each of its nodes
    ram_mib: float = 0


@dataclass(frozen=True, slots=True)
class Stay:
    """How long a job may hold what it has."""

    gpus: tuple[Gpu, ...]
    end_s: float
    cpus: int
    ram_mib: float


class Plan:
    def __init__(self, world: World, stays: Iterable[Stay]) -> None:
        self.bookings: list[Booking] = []
        self.lowest_rank = math.inf  # of the waiting jobs that it reaches
        self._world = world
        self._stays: dict[str, list[Stay]] = defaultdict(list)
        self._free_s = {name: [world.now_s] * node.gpu_count for name, node in world.nodes.items() if node.usable}
        for stay in stays:
            self.add(stay)
        self._book_reservations()

    def add(self, stay: Stay) -> None:
        for name in {gpu.node for gpu in stay.gpus}:
            self._stays[name].append(stay)
        for name, slot in stay.gpus:
            if slot < len(self._free_s.get(name, ())):
                self._free_s[name][slot] = max(self._free_s[name][slot], stay.end_s)

    def book_queue(self, lineup: Lineup, usher: Usher, held_back: Mapping[int, object]) -> None:
        """Each job in turn gets the GPUs that come free first."""
        candidates = {candidate.job.id for candidate in lineup.candidates}
        ready = (job for job in lineup.ready if job.reason.startswith(_MOVING) and job.raw_id not in held_back)
        free_s = {name: list(times) for name, times in self._free_s.items()}
        for job in islice(chain.from_iterable(job.each_task() for job in ready), MAX_PLANNED):
            per_node = math.ceil(job.gpus / job.node_count)
            fitting = (name for name in usher.nodes_for(job) if len(free_s.get(name, ())) >= per_node > 0)
            earliest = heapq.nsmallest(job.node_count, ((sorted(free_s[name])[per_node - 1], name) for name in fitting))
            self.lowest_rank = lineup.rank[job.raw_id]
            if len(earliest) < job.node_count:
                continue
            by_s = earliest[-1][0]
            gpus = tuple(
                Gpu(name, slot)
                for _, name in earliest
                for slot in sorted(range(len(free_s[name])), key=free_s[name].__getitem__)[:per_node]
            )
            for name, slot in gpus:
                free_s[name][slot] = by_s + job.limit_s
            # The policy itself places a job of EaCO's that can start now, before those that rank lower.
            if by_s > self._world.now_s or job.id not in candidates:
                promise = Promise(gpus, by_s, lineup.rank[job.raw_id], f"job {job.id}")
                self.bookings.append(Booking(promise, *job.needs))

    def broken_by(self, stay: Stay, rank: float) -> Promise | None:
        """The promise, if any, that this stay of a job of `rank` would break, by its GPUs, CPUs or memory."""
        passed = [one for one in self.bookings if one.promise.rank > rank and stay.end_s > one.promise.by_s]
        for name in {gpu.node for gpu in stay.gpus}:
            here = [one for one in passed if any(gpu.node == name for gpu in one.promise.gpus)]
            for booking in here:
                if set(booking.promise.gpus) & set(stay.gpus) or self._crowds_out(stay, name, booking, here):
                    return booking.promise
        return None

    def _crowds_out(self, stay: Stay, name: str, booking: Booking, bookings: Sequence[Booking]) -> bool:
        node, by_s = self._world.nodes[name], booking.promise.by_s
        ended = [other for other in self._stays[name] if other.end_s <= by_s]
        started = [other for other in bookings if other.promise.by_s <= by_s]
        cpus = node.free_cpus + sum(one.cpus for one in ended) - sum(one.cpus for one in started)
        ram_mib = node.free_ram_mib + sum(one.ram_mib for one in ended) - sum(one.ram_mib for one in started)
        return 0 < stay.cpus > cpus or 0 < stay.ram_mib > ram_mib

    def _book_reservations(self) -> None:
        world = self._world
        for reservation in world.reservations:
            if reservation.start_s > world.now_s:
                names = sorted(reservation.nodes & world.nodes.keys())
                gpus = tuple(Gpu(name, slot) for name in names for slot in range(world.nodes[name].gpu_count))
                promise = Promise(gpus, reservation.start_s, math.inf, f"reservation {reservation.name}")
                self.bookings.append(Booking(promise))
