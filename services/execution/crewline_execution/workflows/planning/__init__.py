"""How the planning agents hand work to each other."""
