"""Sessions: the conversations in which the work is done."""
