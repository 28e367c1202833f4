"""Record how long a guest would still have been waiting, which counts towards its budget."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("earned_s", sa.Double(), nullable=True))
