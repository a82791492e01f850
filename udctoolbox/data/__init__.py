"""Image files, pairs, the crop cache and procedural scenes."""
