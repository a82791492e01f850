"""Models to and from other runtimes and libraries."""
