"""What happens between the agents' turns: handoffs, tasks, gates and landing."""
