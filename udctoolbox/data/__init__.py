"""Datasets of pairs: their layouts, alignment and audit, the crop cache, and procedural scenes."""
