"""A project's one repository: where it came from, and its branches."""
