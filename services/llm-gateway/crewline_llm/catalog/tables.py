import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from crewline_common.tables import time_column
from crewline_llm.catalog.rules import CAPABILITIES
from crewline_llm.schema import append_only, metadata

models = sa.Table(
    "models",
    metadata,
    sa.Column("workspace_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("display_name", sa.Text),
    sa.Column("context_window", sa.Integer),
    sa.Column("max_output_tokens", sa.Integer),
    sa.Column("tariff", JSONB, nullable=False),
    *(
        sa.Column(name, sa.Boolean, nullable=False)
        for name in ("manual_pricing", "manual_window", *CAPABILITIES, "available")
    ),
    sa.Column("listed_by", sa.Text),
)


def in_the_catalogue() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["workspace_id", "model_id"], [*models.primary_key])


price_changes = sa.Table(
    "price_changes",
    metadata,
    sa.Column("position", sa.BigInteger, sa.Identity(), primary_key=True),
    # Empty for changes from when all workspaces shared their prices.
    sa.Column("workspace_id", sa.Text, nullable=False, server_default=""),
    sa.Column("model_id", sa.Text, nullable=False, index=True),
    # Each holds the usual prices, in the order of `Prices`.
    sa.Column("before", ARRAY(sa.BigInteger), nullable=False),
    sa.Column("after", ARRAY(sa.BigInteger), nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("changed_by", sa.Text, nullable=False),
    time_column(),
)
append_only("price_changes")

curation = sa.Table(
    "curation",
    metadata,
    sa.Column("workspace_id", sa.Text, primary_key=True),
    sa.Column("model_id", sa.Text, primary_key=True),
    sa.Column("active", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("uses", ARRAY(sa.Text), nullable=False, server_default="{}"),
    sa.Column("switched_by", sa.Text),
    sa.Column("switch_time", sa.DateTime(timezone=True)),
    in_the_catalogue(),
)
