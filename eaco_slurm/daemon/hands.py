"""Carries out changes at a bounded rate, and puts each decision on record with its reason."""

import json
import logging
import time
from collections.abc import Callable, Container

from eaco_slurm.history.journal import Journal
from eaco_slurm.history.tables import DecisionRow
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.job import QueuedJob

BURST_S = 5  # of unused updates that may be saved up
log = logging.getLogger(__name__)


class Hands:
    def __init__(self, journal: Journal, updates_per_s: float) -> None:
        self._journal, self._rate = journal, updates_per_s
        self._allowance, self._counted_s = updates_per_s * BURST_S, time.monotonic()
        self._said: dict[int, tuple[str, str]] = {}

    def can_afford(self, updates: float) -> bool:
        now_s = time.monotonic()
        self._allowance = min(self._allowance + (now_s - self._counted_s) * self._rate, self._rate * BURST_S)
        self._counted_s = now_s
        return self._allowance >= updates

    def change(self, job: QueuedJob, what: str, work: Callable[[], None], updates: int = 1) -> bool:
        """Whether Slurm took the change. It counts against the rate, but is not held back by it."""
        self._allowance -= updates
        try:
            work()
        except SlurmError as error:
            self.state(job, "fail", f"cannot {what} it: {error}")
            return False
        return True

    def record(self, job: QueuedJob, action: str, reason: str, **detail: object) -> None:
        self._said.pop(job.raw_id, None)
        # An array's record is filed under the array, since its tasks keep leaving it.
        job_id = str(job.array_id) if len(job.tasks) > 1 else job.id
        log.info("job %s: %s: %s", job_id, action, reason)
        row = DecisionRow(job=job_id, time_s=time.time(), action=action, user=job.user, reason=reason)
        row.detail = json.dumps(detail)
        self._journal.add(row)

    def state(self, job: QueuedJob, action: str, reason: str, **detail: object) -> None:
        """Record a decision that is taken anew in every cycle, unless it stands there already."""
        if self._said.get(job.raw_id) != (action, reason):
            self.record(job, action, reason, **detail)
            self._said[job.raw_id] = action, reason

    def keep_only(self, raw_ids: Container[int]) -> None:
        self._said = {raw_id: said for raw_id, said in self._said.items() if raw_id in raw_ids}
