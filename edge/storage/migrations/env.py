"""Alembic's entry point. `Database.migrate` supplies the connection and owns the transaction."""

from alembic import context

from edge.storage.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
