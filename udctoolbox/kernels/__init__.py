"""Fast forms of DWFormer. Each takes its weights from the plain model, and is tested against it."""
