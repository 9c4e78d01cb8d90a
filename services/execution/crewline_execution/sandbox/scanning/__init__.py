"""What is looked for in a change without running it."""
