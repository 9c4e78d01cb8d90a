"""A running sandbox: its commands, their limits and their way out."""
