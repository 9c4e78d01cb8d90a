"""The runs that do all the work: their queue, their leases, and the one agent loop."""
