"""What a change must pass: the tests, the reviewers and their verdicts."""
