"""The git service: repositories, forges, pull requests and merges, and reading code."""
