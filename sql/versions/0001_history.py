"""Create the history."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "company",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("other_key", sa.Text(), nullable=False),
        sa.Column("shared_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", "other_key"),
    )
    op.create_table(
        "decisions",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("time_s", sa.Double(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("job", "time_s", "action"),
    )
    op.create_table(
        "gpus",
        sa.Column("uuid", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("slot", sa.BigInteger(), nullable=False),
        sa.Column("memory_mib", sa.Double(), nullable=True),
        sa.Column("time_s", sa.Double(), nullable=False),
        sa.Column("counter_j", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("uuid"),
    )
    op.create_table(
        "jobs",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("raw_id", sa.BigInteger(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("partition", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=False),
        sa.Column("exact", sa.Text(), nullable=False),
        sa.Column("workload", sa.Text(), nullable=False),
        sa.Column("max_slowdown", sa.Double(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("gpus", sa.BigInteger(), nullable=False),
        sa.Column("nodes", sa.Text(), nullable=False),
        sa.Column("restarts", sa.BigInteger(), nullable=False),
        sa.Column("submit_s", sa.Double(), nullable=False),
        sa.Column("start_s", sa.Double(), nullable=False),
        sa.Column("end_s", sa.Double(), nullable=True),
        sa.Column("try_start_s", sa.Double(), nullable=False),
        sa.Column("try_end_s", sa.Double(), nullable=True),
        sa.Column("shared_s", sa.Double(), nullable=False),
        sa.Column("last_shared_s", sa.Double(), nullable=True),
        sa.Column("out_of_memory_s", sa.Double(), nullable=True),
        sa.Column("slowdown", sa.Double(), nullable=True),
        sa.Column("predicted_slowdown", sa.Double(), nullable=True),
        sa.Column("gpu_energy_j", sa.Double(), nullable=False),
        sa.Column("idle_energy_j", sa.Double(), nullable=False),
        sa.Column("base_energy_j", sa.Double(), nullable=False),
        sa.Column("metered_s", sa.Double(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("util_pct", sa.Double(), nullable=True),
        sa.Column("util_samples", sa.BigInteger(), nullable=False),
        sa.Column("peak_memory_mib", sa.Double(), nullable=True),
        sa.Column("ledger", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_jobs_end_s"), "jobs", ["end_s"], unique=False)
    op.create_index(op.f("ix_jobs_job"), "jobs", ["job"], unique=False)
    op.create_index(op.f("ix_jobs_user"), "jobs", ["user"], unique=False)
    op.create_table(
        "lessons",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("time_s", sa.Double(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_lessons_time_s"), "lessons", ["time_s"], unique=False)
    op.create_table(
        "node_hours",
        sa.Column("hour_s", sa.BigInteger(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("gpu_energy_j", sa.Double(), nullable=False),
        sa.Column("idle_energy_j", sa.Double(), nullable=False),
        sa.Column("awake_s", sa.Double(), nullable=False),
        sa.Column("busy_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("hour_s", "node"),
    )
    op.create_table(
        "switches",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_on", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
