"""The tables. Times are epoch seconds. A change here needs a migration in `sql/versions`.

Every row has a key that follows from its content, so writing it twice is harmless.
"""

from typing import ClassVar

from sqlalchemy import BigInteger, Double, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column


class Row(MappedAsDataclass, DeclarativeBase, kw_only=True):
    type_annotation_map: ClassVar = {str: Text, int: BigInteger, float: Double}


class JobRow(Row, kw_only=True):
    """One job that has held GPUs, through all its tries."""

    __tablename__ = "jobs"

    key: Mapped[str] = mapped_column(primary_key=True)  # id@submission, since Slurm reuses ids
    job: Mapped[str] = mapped_column(index=True)
    raw_id: Mapped[int]
    user: Mapped[str] = mapped_column(index=True)
    account: Mapped[str] = mapped_column(default="")
    partition: Mapped[str] = mapped_column(default="")
    name: Mapped[str] = mapped_column(default="")
    tag: Mapped[str] = mapped_column(default="")
    exact: Mapped[str] = mapped_column(default="")
    workload: Mapped[str] = mapped_column(default="")
    max_slowdown: Mapped[float | None] = mapped_column(default=None)  # None unless it came through eaco-sbatch
    state: Mapped[str]
    gpus: Mapped[int]
    nodes: Mapped[str]  # of its last try, between commas
    restarts: Mapped[int] = mapped_column(default=0)
    submit_s: Mapped[float]
    start_s: Mapped[float]
    end_s: Mapped[float | None] = mapped_column(default=None, index=True)
    try_start_s: Mapped[float]
    try_end_s: Mapped[float | None] = mapped_column(default=None)
    shared_s: Mapped[float] = mapped_column(default=0.0)
    last_shared_s: Mapped[float | None] = mapped_column(default=None)
    out_of_memory_s: Mapped[float | None] = mapped_column(default=None)  # when it ran out of memory in company
    slowdown: Mapped[float | None] = mapped_column(default=None)
    predicted_slowdown: Mapped[float | None] = mapped_column(default=None)
    gpu_energy_j: Mapped[float] = mapped_column(default=0.0)  # its share of what its GPUs drew above idle
    idle_energy_j: Mapped[float] = mapped_column(default=0.0)  # its share of the idle draw of its nodes' GPUs
    base_energy_j: Mapped[float] = mapped_column(default=0.0)  # its share of its nodes' base watts
    metered_s: Mapped[float] = mapped_column(default=0.0)  # node-seconds for which its energy is known
    estimated: Mapped[bool] = mapped_column(default=False)  # some of its energy is not from a counter's own interval
    util_pct: Mapped[float | None] = mapped_column(default=None)
    util_samples: Mapped[int] = mapped_column(default=0)
    peak_memory_mib: Mapped[float | None] = mapped_column(default=None)
    ledger: Mapped[str | None] = mapped_column(default=None)  # JSON, until it ends


class CompanyRow(Row):
    """How long one job had another on its GPUs."""

    __tablename__ = "company"

    key: Mapped[str] = mapped_column(primary_key=True)
    other_key: Mapped[str] = mapped_column(primary_key=True)
    shared_s: Mapped[float] = mapped_column(default=0.0)


class LessonRow(Row):
    """A `Run` or an `Outcome` of `core.lessons`, which the policy learns again at each start."""

    __tablename__ = "lessons"

    key: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    time_s: Mapped[float] = mapped_column(index=True)
    body: Mapped[str]  # JSON


class DecisionRow(Row):
    __tablename__ = "decisions"

    job: Mapped[str] = mapped_column(primary_key=True)
    time_s: Mapped[float] = mapped_column(primary_key=True)
    action: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str]
    reason: Mapped[str]
    detail: Mapped[str] = mapped_column(default="{}")  # JSON: the GPUs, the hosts, the candidates refused


class GpuRow(Row, kw_only=True):
    """A GPU's energy counter as last counted, stored together with the shares that it was split into."""

    __tablename__ = "gpus"

    uuid: Mapped[str] = mapped_column(primary_key=True)
    node: Mapped[str]
    slot: Mapped[int]
    memory_mib: Mapped[float | None] = mapped_column(default=None)
    time_s: Mapped[float]
    counter_j: Mapped[float | None] = mapped_column(default=None)


class NodeHourRow(Row):
    __tablename__ = "node_hours"

    hour_s: Mapped[int] = mapped_column(primary_key=True)
    node: Mapped[str] = mapped_column(primary_key=True)
    gpu_energy_j: Mapped[float] = mapped_column(default=0.0)  # all that its GPUs' counters gained
    idle_energy_j: Mapped[float] = mapped_column(default=0.0)  # the part of that which no job's work drew
    awake_s: Mapped[float] = mapped_column(default=0.0)
    busy_s: Mapped[float] = mapped_column(default=0.0)


class SwitchRow(Row):
    """An admin's standing order."""

    __tablename__ = "switches"

    name: Mapped[str] = mapped_column(primary_key=True)
    is_on: Mapped[bool]
