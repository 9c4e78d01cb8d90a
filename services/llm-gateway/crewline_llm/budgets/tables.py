import sqlalchemy as sa

from crewline_llm.budgets.rules import Key
from crewline_llm.schema import metadata

accounts = sa.Table(
    "accounts",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in Key._fields),
    sa.Column("month", sa.Date, nullable=False),
    *(
        sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        for name in ("total_micros", "month_micros", "held_micros")
    ),
    sa.Column("limit_micros", sa.BigInteger),
    sa.Column("blocks", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("monthly", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("last_notified", sa.Integer, nullable=False, server_default="0"),
    sa.Column("set_time", sa.DateTime(timezone=True)),
    # So a budget is a project's or a session's, never both.
    sa.CheckConstraint("(kind IN ('workspace', 'project')) = (subject_id = '')", name="one_owner"),
    sa.CheckConstraint("blocks OR kind IN ('project', 'session')", name="caps_block"),
)
