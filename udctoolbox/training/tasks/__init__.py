"""The kinds of training, which differ only in their step."""
