"""The restorers that the two papers compare with."""
