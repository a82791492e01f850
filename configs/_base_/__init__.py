"""Pieces that the bundled configs share."""
