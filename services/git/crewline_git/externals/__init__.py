"""What a commit refers to but doesn't hold: its submodules and its Git LFS files."""
