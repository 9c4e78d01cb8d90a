"""Provider keys and base URLs."""
