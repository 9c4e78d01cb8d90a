"""People's credentials for forges. They are sealed at rest and never leave this service."""
