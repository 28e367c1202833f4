"""Reads lessons, decisions and what a starting daemon needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, and_, func, or_, select, true

from eaco_slurm.core.lessons import Outcome, Run
from eaco_slurm.history.database import Database
from eaco_slurm.history.tables import CompanyRow, DecisionRow, GpuRow, JobRow, LessonRow, NodeHourRow, SwitchRow

MAX_LESSONS = 200_000  # the latest, which the policy learns at start
_LESSONS: dict[str, type[Run | Outcome]] = {"run": Run, "outcome": Outcome}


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
    account: str | None = None
    over_budget: bool = False

    def of_jobs(self, table: type[JobRow | DecisionRow]) -> ColumnElement[bool]:
        # Only the range can use the index, and only LIKE is exact where the collation skips punctuation.
        tasks = (
            and_(table.job.between(f"{job}_0", f"{job}_{'9' * 10}"), table.job.startswith(f"{job}_", autoescape=True))
            for job in self.jobs
        )
        wanted = or_(table.job.in_(self.jobs), *tasks) if self.jobs else true()
        return and_(wanted, true() if self.user is None else table.user == self.user)

    def of_rows(self) -> ColumnElement[bool]:
        return and_(
            self.of_jobs(JobRow),
            true() if self.account is None else JobRow.account == self.account,
            # Not by the index of ends, which a page of jobs needs for its own range.
            true() if self.since_s is None else func.coalesce(JobRow.end_s, self.since_s) >= self.since_s,
            true() if self.until_s is None else JobRow.start_s < self.until_s,
        )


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


def decisions(database: Database, selection: Selection) -> Sequence[DecisionRow]:
    """Oldest first."""
    with database.session() as session:
        query = select(DecisionRow).where(selection.of_jobs(DecisionRow)).order_by(DecisionRow.time_s)
        return session.scalars(query).all()


def decisions_under(database: Database, ids: Sequence[str], user: str | None) -> Sequence[DecisionRow]:
    """Oldest first. Here an array's id stands for its common record alone."""
    query = select(DecisionRow).where(DecisionRow.job.in_(ids), Selection(user).of_jobs(DecisionRow))
    with database.session() as session:
        return session.scalars(query.order_by(DecisionRow.time_s)).all()
