"""Fitting a generator to a real camera."""
