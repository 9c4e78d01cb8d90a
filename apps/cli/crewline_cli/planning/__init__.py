"""The backlog as a tree, as the trace of one rule, and as Markdown."""
