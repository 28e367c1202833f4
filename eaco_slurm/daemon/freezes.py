"""Pauses jobs through their nodes' agents, and says which of them the agents have found standing still."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eaco_slurm.api.samples import Sample
from eaco_slurm.slurm.formats.note import Step
from eaco_slurm.slurm.job import QueuedJob

if TYPE_CHECKING:
    from eaco_slurm.history.tables import JobRow  # loads SQLAlchemy, which the simulator does without

# One sample fetches the order and the next confirms it. After this many, the job is paused by signals.
PATIENCE_SAMPLES = 4


@dataclass(slots=True)
class _Order:
    nodes: tuple[str, ...]
    until: float
    heard_at: float = 0  # the time up to which all its nodes have reported
    unconfirmed: int = 0  # reports in a row


class Freezes:
    """Orders are kept in memory only, so a new daemon thaws what the last one froze."""

    def __init__(self) -> None:
        self.confirmed: dict[str, int] = {}  # the frozen jobs by id, with how often each has been woken
        self._orders: dict[int, _Order] = {}  # by raw id
        self._restarts: dict[int, int] = {}  # the try that each order was given for
        self._unfreezable: set[int] = set()
        self._fresh: Mapping[str, Sample] = {}
        self._is_starting = False

    def update(
        self, fresh: Mapping[str, Sample], rows: Mapping[int, "JobRow"], now_s: float, is_starting: bool
    ) -> None:
        """`fresh` is the last sample of each node that has a recent one, and `rows` are the jobs by raw id.

        While the daemon `is_starting`, an agent that has not been heard may well be there.
        """
        self._fresh, self._is_starting = fresh, is_starting
        self.confirmed = dict(_confirmed(fresh, rows))
        for raw_id, restarts in list(self._restarts.items()):
            row = rows.get(raw_id)
            if row is None or row.try_end_s is not None or row.restarts != restarts:
                del self._restarts[raw_id]
                self._orders.pop(raw_id, None)
                self._unfreezable.discard(raw_id)
        for raw_id, order in list(self._orders.items()):
            self._count_reports(order, rows[raw_id].job in self.confirmed)
            if order.unconfirmed >= PATIENCE_SAMPLES:
                self._unfreezable.add(raw_id)
            if now_s >= order.until:
                del self._orders[raw_id]

    def awaits_agents(self, job: QueuedJob) -> bool:
        """An agent that is about to thaw the last daemon's freeze would also undo a pause by signals."""
        return self._is_starting and not all(node in self._fresh for node in job.nodes)

    def can_freeze(self, job: QueuedJob) -> bool:
        """A pause that has begun with signals goes on with them."""
        if job.note.step is Step.PAUSE or job.raw_id in self._unfreezable:
            return False
        return all(node in self._fresh and self._fresh[node].frozen is not None for node in job.nodes)

    def freeze(self, job: QueuedJob, until: float) -> bool:
        """Returns whether the order is new. A repeated one keeps its first expiry."""
        if job.raw_id in self._orders:
            return False
        self._orders[job.raw_id] = _Order(tuple(job.nodes), until)
        self._restarts[job.raw_id] = job.restarts
        return True

    def thaw(self, job: QueuedJob) -> bool:
        """Returns whether there was an order to take back."""
        return self._orders.pop(job.raw_id, None) is not None

    def by_node(self) -> dict[str, dict[int, float]]:
        """The raw ids of the jobs that each node is to keep frozen, and until when."""
        orders: dict[str, dict[int, float]] = defaultdict(dict)
        for raw_id, order in self._orders.items():
            for node in order.nodes:
                orders[node][raw_id] = order.until
        return orders

    def _count_reports(self, order: _Order, is_confirmed: bool) -> None:
        heard_at = min(self._fresh[node].time_s if node in self._fresh else 0 for node in order.nodes)
        if is_confirmed:
            order.unconfirmed = 0
        elif order.heard_at and heard_at > order.heard_at:
            order.unconfirmed += 1
        order.heard_at = heard_at


def _confirmed(fresh: Mapping[str, Sample], rows: Mapping[int, "JobRow"]) -> Iterator[tuple[str, int]]:
    reports: dict[int, dict[str, int]] = defaultdict(dict)
    for node, sample in fresh.items():
        for frozen in sample.frozen or ():
            row = rows.get(frozen.job)
            if row and row.try_end_s is None and sample.time_s > row.try_start_s:
                reports[frozen.job][node] = frozen.wakes
    for raw_id, wakes in reports.items():
        if wakes.keys() >= set(rows[raw_id].nodes.split(",")):
            yield rows[raw_id].job, max(wakes.values())  # one signal wakes it on all its nodes
