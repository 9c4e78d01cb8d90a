"""Remember a rejected key."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "credentials", sa.Column("reject_time", sa.DateTime(timezone=True), nullable=True)
    )
