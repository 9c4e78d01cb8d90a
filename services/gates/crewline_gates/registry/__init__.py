"""The declared gates, and what proves each."""
