"""Bindings: which model answers for whom."""
