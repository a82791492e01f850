"""Running restorers on images and files."""
