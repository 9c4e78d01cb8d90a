"""Spend reports, read from roll-ups, and the ledger's own rows."""
