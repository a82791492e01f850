"""Model names and where their files come from."""
