import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from crewline_llm.schema import metadata

# Each measure, and what one row of the ledger adds to it.
MEASURES = {
    "cost_micros": "cost_micros",
    "calls": "1",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cached_input_tokens",
    "cached_of_tokens": "CASE WHEN cached_input_tokens IS NOT NULL THEN input_tokens END",
    "cached_calls": "(cached_input_tokens IS NOT NULL)::int",
    "reasoning_tokens": "reasoning_tokens",
    "reasoning_of_tokens": "CASE WHEN reasoning_tokens IS NOT NULL THEN output_tokens END",
    "reasoning_calls": "(reasoning_tokens IS NOT NULL)::int",
    "stated_calls": "price_implicit::int",
    "estimated_calls": "estimated::int",
    "estimated_cost_micros": "CASE WHEN estimated THEN cost_micros END",
    "unpriced_calls": "(input_price IS NULL)::int",
}

totals = sa.Table(
    "totals",
    metadata,
    sa.Column("dimension", sa.Text, primary_key=True),
    sa.Column("workspace_id", sa.Text, primary_key=True),
    # Empty for the whole workspace.
    sa.Column("project_id", sa.Text, primary_key=True),
    # The member or the delivery, for their dimensions.
    sa.Column("within", sa.Text, primary_key=True),
    # A `day` or a `month`, and its first day.
    sa.Column("grain", sa.Text, primary_key=True),
    sa.Column("start", sa.Date, primary_key=True),
    sa.Column("labels", ARRAY(sa.Text), primary_key=True),
    sa.Column("actor_name", sa.Text, nullable=False),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in MEASURES),
)
