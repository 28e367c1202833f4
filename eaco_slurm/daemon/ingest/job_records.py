"""Keeps one row for each job that has held GPUs, from Slurm's word of it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import permutations

from eaco_slurm.core.model import Gpu, Running
from eaco_slurm.daemon.survey import World
from eaco_slurm.history.journal import Journal
from eaco_slurm.history.queries import Recent
from eaco_slurm.history.tables import CompanyRow, JobRow
from eaco_slurm.settings import Settings
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read import accounting
from eaco_slurm.slurm.read.accounting import AccountedJob

UNKNOWN = "UNKNOWN"  # the state of a job that Slurm forgot while the daemon was away
RETRY_S = 60  # after accounting has failed to answer, which may have held up the loop
log = logging.getLogger(__name__)


def horizon_s(settings: Settings) -> float:
    """How long after a job's end its readings may still arrive."""
    return settings.agent.buffer_s + 600


class JobRecords:
    def __init__(self, settings: Settings, journal: Journal, recent: Recent) -> None:
        self.rows = {row.job: row for row in recent.jobs}
        self.by_raw_id = {row.raw_id: row for row in recent.jobs}
        self._settings, self._journal = settings, journal
        self._company = {(row.key, row.other_key): row for row in recent.company}
        self._company_s: float | None = None
        self._accounting_retry_s = 0.0
        self._looked_up: set[int] = set()

    def update(self, world: World) -> list[JobRow]:
        """Bring the rows up to date. Returns those whose jobs have just ended."""
        oldest_s = world.now_s - horizon_s(self._settings)
        ended, listed = [], set()
        for job in world.jobs:
            row = self.row_of(job)
            if row is None and job.nodelist and not job.is_waiting and (job.end_s or world.now_s) > oldest_s:
                row = self._add(_new_row(job, self._settings))
            if row is not None:
                listed.add(row.key)
                ended += [row] if self._follow(row, job, world.now_s) else []
        gone = [row for row in self.rows.values() if row.end_s is None and row.key not in listed]
        ended += self._close_forgotten(gone, world)
        self._drop(oldest_s, listed)
        return ended

    def row_of(self, job: QueuedJob) -> JobRow | None:
        """A requeue changes the time of submission; else another time means that Slurm has reused the id."""
        row = self.rows.get(job.id)
        return row if row and row.user == job.user and (job.restarts or row.submit_s == job.submit_s) else None

    def adopt(self, seen: set[int], world: World) -> None:
        """Of the raw ids that agents have seen, add those that came and went while the daemon was away."""
        unknown = seen - self.by_raw_id.keys() - self._looked_up
        accounted = self._ask_accounting(unknown, world)
        if accounted is not None:
            self._looked_up |= unknown
            for job in accounted.values():
                if job.raw_id in unknown and job.start_s and job.end_s:
                    self._add(_accounted_row(job))

    def on_nodes(self) -> dict[str, list[JobRow]]:
        rows: dict[str, list[JobRow]] = defaultdict(list)
        for row in self.by_raw_id.values():
            for node in row.nodes.split(","):
                rows[node].append(row)
        return rows

    def count_company(self, running: Sequence[Running], now_s: float) -> None:
        since_s, self._company_s = self._company_s or now_s, now_s
        residents: dict[Gpu, list[JobRow]] = defaultdict(list)
        for one in running:
            if (row := self.rows.get(one.job.id)) and row.try_end_s is None:
                for gpu in one.gpus:
                    residents[gpu].append(row)
        pairs = {(a.key, b.key): (a, b) for rows in residents.values() for a, b in permutations(rows, 2)}
        for keys, (row, other) in pairs.items():
            elapsed_s = max(now_s - max(since_s, row.try_start_s, other.try_start_s), 0)
            if keys not in self._company:
                self._company[keys] = CompanyRow(key=row.key, other_key=other.key)
            self._company[keys].shared_s += elapsed_s
            self._journal.add(self._company[keys])
            if row.last_shared_s != now_s:
                row.shared_s += elapsed_s
                row.last_shared_s = now_s
                self._journal.add(row)

    def _add(self, row: JobRow) -> JobRow:
        if (before := self.rows.get(row.job)) and before.end_s is None:
            self._close(before, UNKNOWN, before.try_start_s + before.metered_s)
        self.rows[row.job] = self.by_raw_id[row.raw_id] = row
        self._journal.add(row)
        return row

    def _follow(self, row: JobRow, job: QueuedJob, now_s: float) -> bool:
        """Whether the job has ended since the last look."""
        if job.has_ended and row.end_s is not None and row.restarts == job.restarts:
            return False
        before = row.state, row.restarts, row.try_start_s
        if job.is_running or (job.has_ended and job.nodelist):
            row.try_start_s, row.try_end_s = job.start_s or now_s, None
            row.nodes = ",".join(job.nodes)
            if not job.restarts:  # Slurm moves the start of a job whose node had to wake
                row.start_s = row.try_start_s
        elif row.try_end_s is None:
            row.try_end_s = min(job.end_s or now_s, now_s) if job.is_leaving else min(job.submit_s, now_s)
        row.state, row.restarts, row.end_s = job.state, job.restarts, None
        if job.has_ended:
            self._close(row, job.state, job.end_s or now_s)
        elif before != (row.state, row.restarts, row.try_start_s):
            self._journal.add(row)
        return job.has_ended

    def _close(self, row: JobRow, state: str, end_s: float) -> None:
        row.state, row.end_s, row.try_end_s = state, end_s, row.try_end_s or end_s
        self._journal.add(row)

    def _close_forgotten(self, rows: list[JobRow], world: World) -> Iterator[JobRow]:
        accounted = self._ask_accounting({row.raw_id for row in rows}, world)
        if accounted is None:
            return
        for row in rows:
            job = accounted.get(row.raw_id)
            if job and job.end_s:
                self._close(row, job.state, job.end_s)
            else:
                self._close(row, UNKNOWN, min(row.try_start_s + row.metered_s, world.now_s))
            yield row

    def _ask_accounting(self, raw_ids: Collection[int], world: World) -> dict[int, AccountedJob] | None:
        """None if it cannot be asked now."""
        if not raw_ids or not world.config.has_accounting:
            return {}
        if world.now_s >= self._accounting_retry_s:
            try:
                return accounting.read(raw_ids)
            except SlurmError as error:
                log.warning("cannot look up ended jobs: %s", error)
                self._accounting_retry_s = world.now_s + RETRY_S
        return None

    def _drop(self, oldest_s: float, listed: Iterable[str]) -> None:
        old = {row.key for row in self.by_raw_id.values() if row.end_s and row.end_s < oldest_s}.difference(listed)
        if old:
            self.rows = {job: row for job, row in self.rows.items() if row.key not in old}
            self.by_raw_id = {raw_id: row for raw_id, row in self.by_raw_id.items() if row.key not in old}
            self._company = {keys: row for keys, row in self._company.items() if keys[0] not in old}


def _new_row(job: QueuedJob, settings: Settings) -> JobRow:
    row = _row(job, job.gpus)
    if mark := job.marker:
        row.exact, row.workload, row.tag = mark.exact, mark.workload, mark.tag
        row.max_slowdown = mark.max_slowdown or settings.policy.max_slowdown
    return row


def _accounted_row(job: AccountedJob) -> JobRow:
    row = _row(job, job.gpus or 1)
    row.end_s = row.try_end_s = job.end_s
    return row


def _row(job: QueuedJob | AccountedJob, gpus: int) -> JobRow:
    return JobRow(
        key=f"{job.id}@{job.submit_s}",
        job=job.id,
        raw_id=job.raw_id,
        user=job.user,
        account=job.account,
        partition=job.partition,
        name=job.name,
        state=job.state,
        gpus=gpus,
        nodes=",".join(job.nodes),
        submit_s=job.submit_s,
        start_s=job.start_s or job.submit_s,
        try_start_s=job.start_s or job.submit_s,
    )
