"""Pixels with what is known about them."""

from dataclasses import dataclass, field

import numpy as np

from udctoolbox.io.encodings import Encoding
from udctoolbox.io.geometry import Geometry


@dataclass(frozen=True)
class Frame:
    """One image, upright as a viewer shows it."""

    pixels: np.ndarray
    """(H, W, C) of uint8, uint16 or floats, without alpha. Grey has one channel."""
    alpha: np.ndarray | None = None
    encoding: Encoding = field(default_factory=Encoding)
    geometry: Geometry = field(default_factory=Geometry)
    icc_profile: bytes | None = None
