"""Budgets and caps: how much may be spent, and by whom."""
