"""Alembic's entry point. The daemon runs the migrations at start, on the connection that it hands in."""

from alembic import context

from eaco_slurm.history.tables import METADATA

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=METADATA,
    render_as_batch=True,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
