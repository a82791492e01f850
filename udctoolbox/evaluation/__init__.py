"""Scoring protocols and results."""
