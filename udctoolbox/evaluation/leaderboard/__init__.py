"""Ranking several entries, and the files that show the ranking."""
