"""One numbered history per project, folded from every service's events."""
