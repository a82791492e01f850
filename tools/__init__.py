"""The ``udctool`` command: one file a command, each a thin call of the library."""
