import sqlalchemy as sa

from crewline_common.tables import time_column
from crewline_llm.schema import metadata

# A key that is removed or replaced is erased, and its row stays for the spend that names it.
credentials = sa.Table(
    "credentials",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user_id", sa.Text, nullable=False),
    sa.Column("provider", sa.Text, nullable=False),
    sa.Column("sealed_key", sa.LargeBinary),
    sa.Column("base_url", sa.Text),
    sa.Column("account_id", sa.Text),
    sa.Column("from_environment", sa.Boolean, nullable=False),
    sa.Column("removed", sa.Boolean, nullable=False, server_default=sa.false()),
    time_column("update_time"),
    sa.Column("reject_time", sa.DateTime(timezone=True)),
    sa.Index(
        "one_credential_each",
        "user_id",
        "provider",
        unique=True,
        postgresql_where=sa.text("NOT removed"),
    ),
)
