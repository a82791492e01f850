"""Jobs that join the layers below."""
