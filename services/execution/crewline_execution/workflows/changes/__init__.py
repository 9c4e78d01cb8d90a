"""A change from its agent's files to its merge."""
