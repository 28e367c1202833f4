"""A scenario: a cluster, its jobs, and the truth about them that a policy learns only through readings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: int
    gpus_per_node: int
    gpu_memory_mib: float
    gpu_idle_w: float
    node_base_w: float
    sleep_after_s: float  # infinite where nodes never sleep
    max_slowdown: float
    backfill: bool = False
    boot_s: float = 0
    # The clocks that a GPU can be locked at. All three are None where it cannot.
    min_clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    clock_step_mhz: int | None = None

    @property
    def static_w(self) -> float:
        """What a node draws for being awake."""
        return self.node_base_w + self.gpus_per_node * self.gpu_idle_w


@dataclass(frozen=True, slots=True)
class Workload:
    """Alone, per GPU."""

    util_pct: float
    mem_peak_mib: float
    gpu_power_w: float


class AtClock(NamedTuple):
    """A row of a workload's curve."""

    clock_mhz: float
    speed: float
    gpu_power_w: float


@dataclass(frozen=True, slots=True)
class MeasuredSet:
    speeds: tuple[float, ...]  # in the order of its sorted workloads
    gpu_power_w: float | None


@dataclass(frozen=True, slots=True)
class Arrival:
    id: str
    submit_s: float
    user: str
    name: str
    gpus: int
    time_limit_s: float | None
    checkpoint_s: float  # the work between checkpoints, 0 for none
    duration_s: float  # hidden from the policy
    workload: str  # hidden from the policy
    account: str = ""  # only jobs of one account share a GPU
    restartable: bool = True
    prints_progress: bool = True  # hidden from the policy


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    cluster: Cluster
    workloads: Mapping[str, Workload]
    sets: Mapping[tuple[str, ...], MeasuredSet]
    jobs: tuple[Arrival, ...]
    curves: Mapping[str, tuple[AtClock, ...]] = field(default_factory=dict)  # each from its lowest clock up
