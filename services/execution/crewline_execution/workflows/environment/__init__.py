"""What is settled before dev work: how the repository is built and tested."""
