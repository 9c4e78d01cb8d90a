"""Rename an agent's snapshot and an analyst's job."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # As text, since a state may hold a NUL, which PostgreSQL's JSON functions refuse.
    op.execute(
        r"""UPDATE runs SET state = CAST(regexp_replace(
            CAST(state AS text), '"desk"(?=\W+(null|base"))', '"snapshot"'
        ) AS json) WHERE kind = 'agent'"""
    )
    op.execute("UPDATE runs SET kind = 'job' WHERE kind = 'errand'")
