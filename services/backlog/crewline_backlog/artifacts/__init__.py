"""What the team records: an append-only log, checked by one registry."""
