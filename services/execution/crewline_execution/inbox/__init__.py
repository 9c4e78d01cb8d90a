"""Everything that waits for a person, whichever service owns it."""
