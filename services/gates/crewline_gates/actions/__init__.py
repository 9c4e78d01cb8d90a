"""Actions: proposed by agents, decided by policy or a person, then carried out."""
