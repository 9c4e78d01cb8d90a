"""Forges for tests, on loopback: a real Gitea, and stand-ins for GitHub and GitLab."""
