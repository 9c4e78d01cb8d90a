"""What Alembic runs for every service."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
