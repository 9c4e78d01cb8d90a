"""The team: each agent's prompt and tools."""
