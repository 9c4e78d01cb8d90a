"""Runs a project's setup, and keeps what each step made."""
