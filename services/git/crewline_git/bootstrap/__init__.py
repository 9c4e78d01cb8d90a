"""Giving a repository its template, policy and protected branches, a step at a time."""
