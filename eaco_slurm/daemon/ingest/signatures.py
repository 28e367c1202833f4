"""Gives plain jobs the signature that `eaco-sbatch` would have, so that they fill the history too."""

import logging
from concurrent.futures import Executor, Future
from contextlib import suppress

from eaco_slurm.core.traits import Traits
from eaco_slurm.daemon.ingest.job_records import JobRecords
from eaco_slurm.history.journal import Journal
from eaco_slurm.signature.submit_line import signed
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.gateway import Slurm, SlurmState
from eaco_slurm.slurm.translate import Digests

BATCH = 50
PATIENCE_S = 600  # for accounting to hear of a job
_UNKNOWN = Traits()
log = logging.getLogger(__name__)


class Signatures:
    """Works outside the cycle, because `sacct` hangs while slurmdbd is away."""

    def __init__(self, slurm: Slurm, background: Executor, records: JobRecords, journal: Journal) -> None:
        self._slurm, self._background, self._records, self._journal = slurm, background, records, journal
        self._lookup: Future[dict[int, Digests]] | None = None
        self._first_asked_s: dict[int, float] = {}
        self._traits: dict[int, Traits] = {}  # not stored, since they only serve to say what differs between runs

    def of_plain_jobs(self) -> dict[str, Digests]:
        """The digests that are known so far, by job."""
        plain = (row for row in self._records.rows.values() if row.max_slowdown is None and row.end_s is None)
        return {
            row.job: (row.exact, row.workload, self._traits.get(row.raw_id, _UNKNOWN)) for row in plain if row.exact
        }

    def update(self, state: SlurmState) -> None:
        if self._lookup:
            if not self._lookup.done():
                return
            lookup, self._lookup = self._lookup, None
            for raw_id, digests in lookup.result().items():
                if row := self._records.by_raw_id.get(raw_id):
                    row.exact, row.workload, self._traits[raw_id] = digests
                    self._journal.add(row)
        self._traits = {raw: traits for raw, traits in self._traits.items() if raw in self._records.by_raw_id}
        rows = (self._records.row_of(job) for job in state.jobs if job.batch and job.is_running)
        unsigned = [row.raw_id for row in rows if row and not row.exact]
        self._first_asked_s = {raw: self._first_asked_s[raw] for raw in unsigned if raw in self._first_asked_s}
        due = [raw for raw in unsigned if self._first_asked_s.get(raw, state.now_s) > state.now_s - PATIENCE_S][:BATCH]
        if due:
            self._first_asked_s = dict.fromkeys(due, state.now_s) | self._first_asked_s
            self._lookup = self._background.submit(_look_up, self._slurm, due, state.config.has_accounting)


def _look_up(slurm: Slurm, raw_ids: list[int], has_accounting: bool) -> dict[int, Digests]:
    """A script's arguments are only in accounting."""
    lines, found = dict.fromkeys(raw_ids, ""), {}
    if has_accounting:
        try:
            lines = {raw_id: job.submit_line for raw_id, job in slurm.accounted(raw_ids).items() if raw_id in lines}
        except SlurmError as error:
            log.warning("cannot look up how plain jobs were submitted: %s", error)
            return {}
    for raw_id, line in lines.items():
        with suppress(SlurmError):  # it has just ended
            found[raw_id] = signed(slurm.batch_script(raw_id), line)
    return found
