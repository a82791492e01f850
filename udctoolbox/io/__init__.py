"""Image files, and what their numbers mean."""
