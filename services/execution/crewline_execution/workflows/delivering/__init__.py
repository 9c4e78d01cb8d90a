"""A delivery from its start to its end."""
