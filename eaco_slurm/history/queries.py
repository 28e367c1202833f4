"""Everything that is read from the database."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, and_, func, or_, select, true

from eaco_slurm.core.lessons import Outcome, Run
from eaco_slurm.history.database import Database
from eaco_slurm.history.tables import CompanyRow, DecisionRow, GpuRow, JobRow, LessonRow, NodeHourRow, SwitchRow

MAX_LESSONS = 200_000  # the latest, which the policy learns at start
_LESSONS: dict[str, type[Run | Outcome]] = {"run": Run, "outcome": Outcome}
_REPORTED = (
    *("job", "user", "account", "partition", "name", "tag", "state", "gpus", "nodes", "restarts", "submit_s"),
    *("start_s", "end_s", "shared_s", "max_slowdown", "predicted_slowdown", "slowdown", "gpu_energy_j"),
    *("idle_energy_j", "base_energy_j", "metered_s", "estimated", "util_pct", "peak_memory_mib"),
)


@dataclass(frozen=True)
class Recent:
    """What a starting daemon carries on with."""

    jobs: Sequence[JobRow] = ()
    company: Sequence[CompanyRow] = ()
    gpus: Sequence[GpuRow] = ()
    node_hours: Sequence[NodeHourRow] = ()


@dataclass(frozen=True)
class Selection:
    user: str | None = None
    jobs: Sequence[str] = ()  # an array's id selects its tasks
    since_s: float | None = None  # jobs that ended, or still run, after this
    until_s: float | None = None  # jobs that started before this

    def of_jobs(self, table: type[JobRow | DecisionRow]) -> ColumnElement[bool]:
        # A range, unlike LIKE, can use the index.
        tasks = (and_(table.job >= f"{job}_0", table.job <= f"{job}_{'9' * 10}") for job in self.jobs)
        wanted = or_(table.job.in_(self.jobs), *tasks) if self.jobs else true()
        return and_(wanted, true() if self.user is None else table.user == self.user)


def recent(database: Database, since_s: float) -> Recent:
    is_recent = or_(JobRow.end_s.is_(None), JobRow.end_s >= since_s)
    with database.session() as session:
        return Recent(
            session.scalars(select(JobRow).where(is_recent).order_by(JobRow.submit_s)).all(),
            session.scalars(select(CompanyRow).where(CompanyRow.key.in_(select(JobRow.key).where(is_recent)))).all(),
            session.scalars(select(GpuRow)).all(),
            session.scalars(select(NodeHourRow).where(NodeHourRow.hour_s >= since_s - 3600)).all(),
        )


def lesson_row(key: str, time_s: float, lesson: Run | Outcome) -> LessonRow:
    kind = "run" if isinstance(lesson, Run) else "outcome"
    return LessonRow(key=f"{kind}:{key}", kind=kind, time_s=time_s, body=msgspec.json.encode(lesson).decode())


def lessons(database: Database) -> Iterator[Run | Outcome]:
    """Oldest first."""
    with database.session() as session:
        latest = select(LessonRow.kind, LessonRow.body).order_by(LessonRow.time_s.desc()).limit(MAX_LESSONS)
        rows = session.execute(latest).all()
    return (msgspec.json.decode(body, type=_LESSONS[kind]) for kind, body in reversed(rows))


def known_lessons(database: Database, keys: Sequence[str]) -> set[str]:
    with database.session() as session:
        return set(session.scalars(select(LessonRow.key).where(LessonRow.key.in_(keys))))


def switch(database: Database, name: str) -> bool:
    with database.session() as session:
        return bool(session.scalar(select(SwitchRow.is_on).where(SwitchRow.name == name)))


def jobs_csv(database: Database, selection: Selection) -> bytes:
    """The selected jobs with a header line, oldest first. CSV is the cheapest way to get a million rows to pandas."""
    other = JobRow.__table__.alias()
    company = (
        select(func.aggregate_strings(other.c.job, " "))
        .join_from(CompanyRow, other, other.c.key == CompanyRow.other_key)
        .where(CompanyRow.key == JobRow.key, true() if selection.user is None else other.c.user == selection.user)
    )
    query = select(*(JobRow.__table__.c[name] for name in _REPORTED), company.scalar_subquery())
    query = query.where(selection.of_jobs(JobRow)).order_by(JobRow.start_s, JobRow.raw_id)
    if selection.since_s is not None:
        query = query.where(or_(JobRow.end_s.is_(None), JobRow.end_s >= selection.since_s))
    if selection.until_s is not None:
        query = query.where(JobRow.start_s < selection.until_s)
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow([*_REPORTED, "shared_with"])
    with database.session() as session:
        writer.writerows(session.connection().execute(query.execution_options(yield_per=10_000)))
    return output.getvalue().encode()


def decisions(database: Database, selection: Selection) -> Sequence[DecisionRow]:
    """Oldest first."""
    with database.session() as session:
        query = select(DecisionRow).where(selection.of_jobs(DecisionRow)).order_by(DecisionRow.time_s)
        return session.scalars(query).all()
