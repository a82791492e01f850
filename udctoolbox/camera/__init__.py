"""A physical model of an under-display camera, which simulates and inverts."""
