"""Tasks, their dependencies, and who has claimed them."""
