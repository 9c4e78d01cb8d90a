"""Reading code. Every answer is bounded, and comes from this service's own copy."""
