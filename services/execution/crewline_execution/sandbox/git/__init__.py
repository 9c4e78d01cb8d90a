"""Commits on this machine, and the checkouts that are made of them."""
