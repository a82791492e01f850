"""Passing what a teacher knows to a student: adapters, and the taps that connect them to layers."""
