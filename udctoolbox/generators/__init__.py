"""Camera simulators that turn a clean image into a degraded one."""
