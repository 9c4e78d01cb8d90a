"""A project's areas, and how many agents each may run at once."""
