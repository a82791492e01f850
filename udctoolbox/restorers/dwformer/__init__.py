"""DWFormer: the plain model, and fast forms that take its weights and are tested against it."""
