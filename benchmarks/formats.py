"""Milliseconds to read each image format, and to write PNG and develop RAW, at 2 and 12 megapixels."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from timing import race

from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.development import develop
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, to_pixels, write_frame

scene = to_pixels(dead_leaves(1024, 2048, 0, "srgb"))
for pixels in (scene, np.tile(scene, (3, 2, 1))):
    with TemporaryDirectory() as folder:
        stem = Path(folder) / "a"
        calls = {"write .png": partial(write_frame, stem.with_suffix(".png"), Frame(pixels))}
        write_frame(stem.with_suffix(".dng"), Frame(pixels * np.uint16(257), encoding=Encoding(bayer="RGGB")))
        for suffix in (".jpg", ".tif", ".webp", ".avif"):
            Image.fromarray(pixels).save(stem.with_suffix(suffix), speed=10, method=0)
        for suffix in (".png", ".jpg", ".tif", ".webp", ".avif", ".dng"):
            calls[f"read {suffix}"] = partial(read_frame, stem.with_suffix(suffix))
        calls["develop"] = partial(develop, read_frame(stem.with_suffix(".dng")))
        race(f"{pixels.shape[1]}x{pixels.shape[0]}", calls)
