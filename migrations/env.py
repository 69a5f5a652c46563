"""Runs the migrations inside the transaction that `Store.migrate` hands over."""

from alembic import context

from freshrec.pipeline.store.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
with context.begin_transaction():
    context.run_migrations()
