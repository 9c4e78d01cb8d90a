"""Give each workspace its own catalogue, with tariffs; and bindings their effort and fallbacks."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"

PRICES = ("input", "output", "cache_read", "cache_write")


def upgrade() -> None:
    op.create_table(
        "margins",
        sa.Column("workspace_id", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("margin", sa.JSON(), nullable=False),
        sa.Column(
            "update_time",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("workspace_id", "model_id"),
    )
    op.add_column("bindings", sa.Column("reasoning", sa.Text()))
    op.add_column(
        "bindings",
        sa.Column("fallbacks", postgresql.ARRAY(sa.Text()), server_default="{}", nullable=False),
    )
    op.add_column("credentials", sa.Column("account_id", sa.Text()))
    op.add_column(
        "price_changes", sa.Column("workspace_id", sa.Text(), server_default="", nullable=False)
    )
    for name in ("cache_write_1h_price", "reasoning_price", "cache_write_1h_tokens", "fee_micros"):
        op.add_column("token_usage", sa.Column(name, sa.BigInteger()))
    _move_prices_into_tariffs()
    _copy_the_catalogue_to_each_workspace()


def _move_prices_into_tariffs() -> None:
    op.add_column("models", sa.Column("tariff", postgresql.JSONB()))
    prices = ", ".join(f"'{name}', {name}_price" for name in PRICES)
    op.execute(f"""UPDATE models SET tariff = jsonb_build_object(
        'prices', jsonb_strip_nulls(jsonb_build_object({prices})), 'overrides', jsonb_build_array()
    )""")
    op.alter_column("models", "tariff", nullable=False)
    for name in PRICES:
        op.drop_column("models", f"{name}_price")


def _copy_the_catalogue_to_each_workspace() -> None:
    for table in ("bindings", "curation", "price_changes"):
        op.drop_constraint(f"{table}_model_id_fkey", table)
    op.drop_constraint("models_pkey", "models")
    op.add_column("models", sa.Column("workspace_id", sa.Text()))
    op.execute("""
        INSERT INTO models
        SELECT copy.* FROM models, (
            SELECT workspace_id FROM curation
            UNION SELECT workspace_id FROM bindings
            UNION SELECT workspace_id FROM accounts
        ) AS workspace, jsonb_populate_record(models, to_jsonb(workspace)) AS copy
    """)
    op.execute("DELETE FROM models WHERE workspace_id IS NULL")
    op.create_primary_key("models_pkey", "models", ["workspace_id", "id"])
    for table in ("bindings", "curation"):
        op.create_foreign_key(
            None, table, "models", ["workspace_id", "model_id"], ["workspace_id", "id"]
        )
