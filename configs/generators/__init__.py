"""Generators without learned weights."""
