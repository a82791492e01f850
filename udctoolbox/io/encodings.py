"""How a dataset's float files map to the values from 0 to 1 that networks and metrics work on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from torch import Tensor

from udctoolbox.errors import InputError, unknown
from udctoolbox.io.images import check_values

Values = TypeVar("Values", np.ndarray, Tensor)


@dataclass(frozen=True)
class Encoding:
    """A scale or a tone map. It concerns floats alone: uint8 and uint16 images always use their type's full range."""

    summary: str
    peak: float = 1.0
    """The stored value of white or, with a tone map, of the brightest light that is written."""
    knee: float | None = None

    def decode(self, stored: Values) -> Values:
        if self.knee is None:
            return stored / self.peak
        light = stored.clip(min=0)
        return light / (light + self.knee)

    def encode(self, values: Values) -> Values:
        if self.knee is None:
            return values * self.peak
        values = values.clip(0, self.peak / (self.peak + self.knee))
        return (self.knee * values / (1 - values)).clip(max=self.peak)

    def applies_to(self, dtype: np.typing.DTypeLike) -> bool:
        return self.peak != 1 and np.dtype(dtype).kind == "f"

    def read(self, pixels: np.ndarray, name: object, peak: float = 1.0) -> np.ndarray:
        """Stored pixels, checked and decoded. ``peak`` bounds floats that need no decoding."""
        if not self.applies_to(pixels.dtype):
            check_values(pixels, name, peak)
            if self.knee is None and self.peak > 255 and pixels.dtype == np.uint16 and pixels.max() <= self.peak:
                raise InputError(f"{name} is uint16, whose white is 65535. Save {self.summary} as float32.")
            return pixels
        pixels = pixels.astype(np.float32, copy=False)
        check_values(pixels, name, self.peak if self.knee is None else max(self.peak, float(pixels.max())))
        if self.knee is None and 0 < pixels.max() <= 2 and (pixels % 1).any():
            raise InputError(f"{name} seems to run from 0 to 1, but {self.summary} are expected. Scale it.")
        return self.decode(pixels)


ENCODINGS = {
    "unit": Encoding("values from 0 to 1"),
    "hdr": Encoding("linear HDR values, tone-mapped by x / (x + 0.25)", 500.0, knee=0.25),
    "10bit": Encoding("values from 0 to 1023", 1023.0),
    "8bit": Encoding("values from 0 to 255", 255.0),
}


def get_encoding(name: str) -> Encoding:
    if name not in ENCODINGS:
        raise unknown("encoding", name, ENCODINGS)
    return ENCODINGS[name]


def recognise(samples: Iterable[np.ndarray], scaled: dict[int, str]) -> str:
    """The encoding of a few images of one dataset. ``scaled`` is what its layout implies, by channel count.

    HDR has lights far above 1 in scenes that lie mostly below it. Anything that is not HDR, plainly 10-bit or implied
    by the layout is ``"unit"``, and so is refused when read if it does not run from 0 to 1.
    """
    facts = []
    for pixels in samples:
        if pixels.dtype.kind != "f":
            return "unit"
        sparse = pixels[::3, ::3]
        facts.append((pixels.max(), np.median(sparse), bool((sparse != sparse.round()).any())))
    if not facts:
        return "unit"
    highest, medians, fractional = zip(*facts, strict=True)
    if not max(highest) > 2:
        return "unit"
    if pixels.shape[2] == 3 and np.median(medians) < 2 and any(fractional):
        return "hdr"
    if pixels.shape[2] == 4 and 300 < max(highest) <= 1023:  # too high for RGBA from 0 to 255
        return "10bit"
    return scaled.get(pixels.shape[2], "unit")
