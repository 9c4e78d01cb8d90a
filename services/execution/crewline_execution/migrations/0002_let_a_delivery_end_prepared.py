"""Let a delivery end prepared."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.drop_constraint("deliveries_phase_check", "deliveries")
    op.create_check_constraint(
        "deliveries_phase_check",
        "deliveries",
        "phase IN ('open', 'paused', 'cancelling', 'merged', 'prepared', 'cancelled')",
    )
