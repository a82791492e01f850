"""Networks and filters that turn a degraded image into a clean one."""
