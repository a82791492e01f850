"""Bundled training configs."""
