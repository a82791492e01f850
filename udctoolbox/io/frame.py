"""Pixels with what is known about them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np

from udctoolbox.io.encodings import Encoding
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.tags import Tags

MAX_PIXELS = 120_000_000


@dataclass(frozen=True)
class Compression:
    """How a JPEG file was quantised."""

    luma: tuple[int, ...]
    """The 64 steps of the quantisation table, row by row."""
    chroma: tuple[int, ...]
    subsampling: tuple[int, int]
    """Pixels for each chroma sample, down and across: (2, 2) is 4:2:0."""


@dataclass(frozen=True)
class RawColour:
    """What it takes to show a RAW frame's colours."""

    neutral: tuple[float, ...]
    """The camera's response to white, as shot. The largest is 1."""
    to_srgb: np.ndarray
    """(3, 3): from white-balanced camera RGB to linear sRGB."""
    dng_tags: Mapping[int, tuple[object, ...]] = field(default_factory=dict)
    """A DNG's own colour and lens calibration, as tifffile's ``extratags`` by code."""


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a file says about its pixels."""

    encoding: Encoding = field(default_factory=Encoding)
    geometry: Geometry = field(default_factory=Geometry)
    tags: Tags = field(default_factory=Tags)
    compression: Compression | None = None
    raw: RawColour | None = None
    """Set while the pixels are a RAW file's linear camera RGB, which is demosaiced but not white-balanced."""


@dataclass(frozen=True)
class Frame(Metadata):
    """One image, upright as a viewer shows it."""

    pixels: np.ndarray
    """(H, W, C) of uint8, uint16 or floats, without alpha. Grey has one channel."""
    alpha: np.ndarray | None = None

    def on_sensor(self) -> "Frame":
        """The frame as the sensor saw it. The pixels are a view."""
        alpha = None if self.alpha is None else self.geometry.to_sensor(self.alpha)
        geometry = replace(self.geometry, turn=0, mirror=False)
        return replace(self, pixels=self.geometry.to_sensor(self.pixels), alpha=alpha, geometry=geometry)

    def with_alpha(self) -> np.ndarray:
        return self.pixels if self.alpha is None else np.concatenate([self.pixels, self.alpha], 2)


@dataclass(frozen=True)
class Header(Metadata):
    """An image that has been opened but not decoded."""

    size: tuple[int, int]
    """Height and width, as stored."""
    load: Callable[[], np.ndarray]
    """Decodes the pixels as they are stored, (H, W) or (H, W, C)."""
    is_alpha: Callable[[np.ndarray], bool] = lambda plane: True
    """Whether a second or fourth channel is alpha."""

    def decode(self) -> Frame:
        pixels, alpha = np.ascontiguousarray(self.geometry.from_sensor(np.atleast_3d(self.load()))), None
        if pixels.shape[2] in (2, 4) and self.is_alpha(pixels[..., -1]):
            pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        return Frame(pixels, alpha, **{entry.name: getattr(self, entry.name) for entry in fields(Metadata)})


class UnsupportedError(Exception):
    """A valid file of a kind that is not read. The message continues a sentence that starts with the file's name."""


def only_one(count: int, what: str) -> None:
    """Refuse a file of several images, so that none is dropped."""
    if count > 1:
        raise UnsupportedError(f"holds {count} {what}. Save each as a file of its own")
