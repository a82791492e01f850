"""Published restorers to compare with."""
