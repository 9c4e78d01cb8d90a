"""The gates that a pull request passes, and their verdicts."""
