"""Telling when a rule or story has been written before."""
