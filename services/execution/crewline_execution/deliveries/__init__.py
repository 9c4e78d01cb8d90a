"""A delivery: one idea or task, from its text to its merge, under one cap."""
