"""Record how each job waited, used and split its GPUs, the nodes' measured power, and unanswered submissions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

# Nothing says on which GPUs the jobs of an older history met. Each is taken to have had one other on a GPU at a time.
_SPLIT_OLD_JOBS = """
    UPDATE jobs SET others_gpu_s = (
        SELECT COALESCE(SUM(company.shared_s * CASE WHEN other.gpus < jobs.gpus THEN other.gpus ELSE jobs.gpus END), 0)
        FROM company JOIN jobs AS other ON other.key = company.other_key
        WHERE company.key = jobs.key
    ) / 2
    WHERE shared_s > 0
"""
_AT_MOST_HALF = "UPDATE jobs SET others_gpu_s = shared_s * gpus / 2 WHERE others_gpu_s > shared_s * gpus / 2"


def upgrade() -> None:
    for name in ("eligible_s", "gpu_memory_mib"):
        op.add_column("jobs", sa.Column(name, sa.Double(), nullable=True))
    op.add_column("jobs", sa.Column("base_from", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("qos", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("interactive", sa.Boolean(), nullable=False, server_default=sa.false()))
    use = "watched_gpu_s", "busy_gpu_s", "held_idle_gpu_s", "held_idle_energy_j"
    for name in ("requeued_s", "others_gpu_s", *use, "measured_base_j"):
        op.add_column("jobs", sa.Column(name, sa.Double(), nullable=False, server_default="0"))
    for name in ("measured_s", "measured_base_j"):
        op.add_column("node_hours", sa.Column(name, sa.Double(), nullable=False, server_default="0"))
    op.create_table(
        "meters", sa.Column("source", sa.Text(), primary_key=True), sa.Column("time_s", sa.Double(), nullable=False)
    )
    op.create_table(
        "unanswered",
        sa.Column("user", sa.Text(), primary_key=True),
        sa.Column("time_s", sa.BigInteger(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("reason", sa.Text(), nullable=False),
    )
    op.execute(_SPLIT_OLD_JOBS)
    op.execute(_AT_MOST_HALF)
