"""Reads Slurm once a cycle, with a number of calls that does not grow with the queue."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read import cluster, details, limits, queue
from eaco_slurm.slurm.read.cluster import Config, GpuNode, Reservation
from eaco_slurm.slurm.read.details import Details
from eaco_slurm.slurm.read.limits import JobLimits, Limits

T = TypeVar("T")
MAX_DETAILS = 500  # jobs that one cycle asks about
QUIET_AGE_S = 60  # of the configuration and the limits, while no job waits
DUTY = 20  # while jobs wait, those are read again after this many times as long as reading them took


@dataclass(frozen=True)
class World:
    now_s: float
    config: Config
    limits: Limits
    jobs: Sequence[QueuedJob]
    nodes: Mapping[str, GpuNode]
    reservations: Sequence[Reservation]

    def limits_of(self, job: QueuedJob) -> JobLimits:
        return self.limits.of(job, self.config)


class _Aging(Generic[T]):
    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._value: T | None = None
        self._read_s = self._took_s = 0.0

    def get(self, urgent: bool) -> T:
        started_s = time.monotonic()
        if self._value is None or started_s - self._read_s > (DUTY * self._took_s if urgent else QUIET_AGE_S):
            self._value = self._read()
            self._read_s, self._took_s = started_s, min(time.monotonic() - started_s, QUIET_AGE_S / DUTY)
        return self._value


class Survey:
    def __init__(self) -> None:
        self._config, self._limits = _Aging(cluster.read_config), _Aging(limits.read)
        self._details: dict[int, tuple[object, Details]] = {}

    def look(self, hasty: bool = False) -> World:
        """A hasty look, which an epilog waits for, makes do with the last word of what seldom changes."""
        now_s, jobs = time.time(), queue.read()
        # After the jobs, so that GPUs which Slurm has given away in between show as taken.
        nodes = cluster.read_nodes()
        urgent = not hasty and any(job.is_waiting for job in jobs)
        config = self._config.get(urgent)
        present = {job.raw_id for job in jobs if not job.has_ended}
        self._details = {raw_id: known for raw_id, known in self._details.items() if raw_id in present}
        return World(now_s, config, self._limits.get(urgent), jobs, nodes, cluster.read_reservations())

    def details(self, jobs: Iterable[QueuedJob]) -> dict[int, Details]:
        """By raw id. Slurm is asked only about jobs that are new or have changed; some may be left for later."""
        versions = {job.raw_id: _version(job) for job in jobs}
        missing = [raw_id for raw_id, now in versions.items() if self._details.get(raw_id, (None,))[0] != now]
        if missing:
            for raw_id, read in details.read(set(missing[:MAX_DETAILS])).items():
                self._details[raw_id] = versions[raw_id], read
        known = ((raw_id, self._details.get(raw_id)) for raw_id in versions)
        return {raw_id: entry[1] for raw_id, entry in known if entry and entry[0] == versions[raw_id]}


def _version(job: QueuedJob) -> object:
    # An array's throttle shows nowhere else, so that is read again now and then.
    epoch = time.time() // QUIET_AGE_S if len(job.tasks) > 1 else 0
    return job.is_waiting, job.restarts, job.partition, job.node_count, job.limit_min, job.asked, epoch
