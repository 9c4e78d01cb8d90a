"""Who is calling: users, their tokens, and the grants that agents carry."""
