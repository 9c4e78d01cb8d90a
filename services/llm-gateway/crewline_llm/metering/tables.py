import sqlalchemy as sa

from crewline_common.tables import time_column
from crewline_llm.catalog.prices import Prices
from crewline_llm.metering.rows import Payer
from crewline_llm.schema import append_only, metadata

token_usage = sa.Table(
    "token_usage",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    *(sa.Column(name, sa.Text, nullable=False) for name in Payer.__slots__),
    sa.Column("provider", sa.Text, nullable=False),
    sa.Column("model_name", sa.Text, nullable=False),
    sa.Column("credential_id", sa.Text),
    sa.Column("routing", sa.Text),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("duration_ms", sa.Integer, nullable=False),
    sa.Column("upstream_provider", sa.Text),
    sa.Column("resolved_model_name", sa.Text),
    sa.Column("generation_id", sa.Text),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cached_input_tokens", sa.BigInteger),
    sa.Column("cache_write_tokens", sa.BigInteger),
    sa.Column("reasoning_tokens", sa.BigInteger),
    sa.Column("estimated", sa.Boolean, nullable=False),
    sa.Column("cost_micros", sa.BigInteger, nullable=False),
    *(sa.Column(f"{name}_price", sa.BigInteger) for name in Prices._fields[:6]),
    sa.Column("cache_write_1h_tokens", sa.BigInteger),
    sa.Column("fee_micros", sa.BigInteger),
    sa.Column("price_implicit", sa.Boolean, nullable=False),
    sa.Column("catalog_cost_micros", sa.BigInteger),
    sa.Index("usage_by_workspace", "workspace_id", "created_at", "id"),
    sa.Index("usage_by_project", "project_id", "created_at", "id"),
)
append_only("token_usage")

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("amount_micros", sa.BigInteger, nullable=False),
    sa.Column("expire_time", sa.DateTime(timezone=True), nullable=False),
    # The row that is written if the hold expires.
    sa.Column("fallback", sa.JSON, nullable=False),
)

margins = sa.Table(
    "margins",
    metadata,
    sa.Column("workspace_id", sa.Text, primary_key=True),
    sa.Column("model_id", sa.Text, primary_key=True),
    sa.Column("margin", sa.JSON, nullable=False),
    time_column("update_time"),
)

# Rows of the ledger that the reports' totals don't hold yet.
unsummed = sa.Table("unsummed", metadata, sa.Column("id", sa.Text, nullable=False))
