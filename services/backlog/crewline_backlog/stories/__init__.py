"""Epics and stories, and the check that promotes a story."""
