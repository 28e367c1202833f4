"""Record each job's clocks, its rerun and the source of its speed, the GPUs' power limits, and the admins' caps."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("speed_from", "why_no_lock", "rerun_code"):
        op.add_column("jobs", sa.Column(name, sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("locked_mhz", sa.BigInteger(), nullable=True))
    for name in ("free_mhz", "rerun_lost_s"):
        op.add_column("jobs", sa.Column(name, sa.Double(), nullable=True))
    for name in ("locked_s", "clock_lost_s", "clock_saved_j", "capped_s", "cap_lost_s"):
        op.add_column("jobs", sa.Column(name, sa.Double(), nullable=False, server_default="0"))
    for name in ("lowest_limit_w", "own_limit_w"):
        op.add_column("gpus", sa.Column(name, sa.Double(), nullable=True))
    op.create_table(
        "caps",
        sa.Column("time_s", sa.Double(), primary_key=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("cap_w", sa.Double(), nullable=True),
        sa.Column("until_s", sa.Double(), nullable=True),
    )
