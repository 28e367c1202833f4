"""What the policy is told: jobs, nodes, snapshots and readings. Times are seconds on the caller's clock."""

from dataclasses import dataclass
from typing import NamedTuple


class Gpu(NamedTuple):
    node: str
    slot: int


class Signature(NamedTuple):
    """What makes two jobs the same, from exact to loose. Each level is private to `user`; an empty one is no match."""

    user: str
    exact: str  # the same command but for seeds, paths, dates and indices: vouches for runtime
    workload: str  # the same but for its length too, or the same tag: vouches for memory and speed
    name: str  # the job's name, where that says anything: a hint, never enough for memory


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    signature: Signature
    gpus_per_node: int
    node_count: int = 1
    max_slowdown: float = 1.1
    time_limit_s: float | None = None  # as its owner set it, for a run alone
    max_runtime_s: float | None = None  # the furthest that the limit can be stretched
    deadline_s: float | None = None
    sharing_group: str = ""  # only jobs of one circle share a GPU
    shares: bool = True  # false: measured, but neither host nor guest
    restartable: bool = True  # false: may host, never a guest
    checkpoints: bool = False  # declared how it checkpoints, so it can be moved after its trial
    checkpoints_on_request: bool = False  # writes one when asked, so a move need not wait for the next
    checkpoint_s: float | None = None  # the work between checkpoints, where it is declared

    @property
    def gpus(self) -> int:
        return self.gpus_per_node * self.node_count


@dataclass(frozen=True, slots=True)
class Waiting:
    """A job that could start now."""

    job: Job
    since_s: float
    rank: float = 0  # higher goes first; ties keep the snapshot's order
    nodes: frozenset[str] | None = None  # where it may run; None is anywhere
    cpus: int = 0  # on each node
    ram_mib: int = 0  # on each node
    sweep: str | None = None  # the same for the tasks of one array


@dataclass(frozen=True, slots=True)
class Running:
    """A job that holds GPUs, or is pinned to them and about to start. Whoever started on a GPU first is its host."""

    job: Job
    gpus: tuple[Gpu, ...]
    start_s: float  # of this try
    paused: bool = False
    leaving: bool = False  # a restart is under way
    nodes: frozenset[str] | None = None  # where it could run after a restart; None is anywhere
    cpus: int = 0  # that it would need on each node after a restart
    ram_mib: int = 0


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    gpu_count: int
    gpu_memory_mib: float
    base_w: float
    gpu_idle_w: float
    model: str = ""
    shards: int = 4  # the most jobs on one GPU
    awake: bool = True
    free_cpus: int = 0
    free_ram_mib: int = 0
    closed: frozenset[int] = frozenset()  # slots that take no job at all
    no_guests: frozenset[int] = frozenset()  # slots that take no guest, for want of fresh readings


@dataclass(frozen=True, slots=True)
class Promise:
    """GPUs that must be free by a time, for a reservation or for a waiting job. Binds the jobs that rank lower."""

    gpus: tuple[Gpu, ...]
    by_s: float
    rank: float
    to: str


@dataclass(frozen=True, slots=True)
class Snapshot:
    now_s: float
    nodes: tuple[Node, ...]
    running: tuple[Running, ...]
    waiting: tuple[Waiting, ...]
    promises: tuple[Promise, ...] = ()
    sharing: bool = True  # false: admit no new guest, but keep guarding those that there are
    same_slots: bool = False  # a job on several nodes needs the same slots on each


@dataclass(frozen=True, slots=True)
class Reading:
    """One job's own part of its GPUs since its last reading, per GPU."""

    job: str
    time_s: float
    util_pct: float | None  # None where the driver cannot tell sharing jobs apart
    memory_mib: float | None  # the most on any one GPU
    power_w: float | None  # above the GPU's idle draw
    speed: float | None  # in the job's own units; None leaves `util_pct` to stand in for it
