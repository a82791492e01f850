"""How stored numbers relate to light, and to the values from 0 to 1 that networks and metrics work on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from torch import Tensor

from udctoolbox.errors import InputError, unknown
from udctoolbox.io.colour import SPACES, Curve

Values = TypeVar("Values", np.ndarray, Tensor)
WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


@dataclass(frozen=True)
class Encoding:
    """A transfer curve, and a scale or a tone map for floats. uint8 and uint16 use their type's full range."""

    summary: str = "values from 0 to 1"
    peak: float = 1.0
    """The stored value of white in floats or, with a tone map, of the brightest light that is written."""
    knee: float | None = None
    """Of the tone map x / (x + knee)."""
    ceiling: float = 1.0
    """The largest value of floats that are used as they are, with no scale or tone map."""
    curve: Curve | None = None
    """The transfer curve, if the file declares one."""
    bits: int | None = None
    """The depth of the data in a 16-bit file, if the file declares it. The pixels are scaled to the full range."""
    bayer: str | None = None
    """A RAW file's pattern, such as ``"RGGB"``, in the sensor's orientation."""
    black: tuple[int, ...] = (0, 0, 0, 0)
    """The stored value of black at each place in that pattern, and ``white`` that of saturation."""
    white: int = 65535

    def known_curve(self, name: object) -> Curve | None:
        """The declared curve, which is refused if it cannot be undone."""
        if isinstance(self.curve, str) and self.curve not in SPACES:
            remedy = "Save it as sRGB or linear, or pass --input-space to take it as one of them."
            raise InputError(f"{name} declares the transfer curve {self.curve}, which is not converted. {remedy}")
        return self.curve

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

    def read(self, pixels: np.ndarray, name: object) -> np.ndarray:
        """Stored pixels, checked and decoded."""
        if not self.applies_to(pixels.dtype):
            check_values(pixels, name, self.ceiling)
            if self.knee is None and self.peak > 255 and pixels.dtype == np.uint16 and pixels.max() <= self.peak:
                raise InputError(f"{name} is uint16, whose white is 65535. Save {self.summary} as float32.")
            return pixels
        pixels = pixels.astype(np.float32, copy=False)
        check_values(pixels, name, self.peak if self.knee is None else max(self.peak, float(pixels.max())))
        if self.knee is None and 0 < pixels.max() <= 2 and (pixels % 1).any():
            raise InputError(f"{name} seems to run from 0 to 1, but {self.summary} are expected. Scale it.")
        return self.decode(pixels)


ENCODINGS = {
    "unit": Encoding(),
    "hdr": Encoding("linear HDR values, tone-mapped by x / (x + 0.25)", 500.0, knee=0.25),
    "10bit": Encoding("values from 0 to 1023", 1023.0),
    "8bit": Encoding("values from 0 to 255", 255.0),
}


def get_encoding(name: str, ceiling: float = 1.0) -> Encoding:
    if name not in ENCODINGS:
        raise unknown("encoding", name, ENCODINGS)
    return replace(ENCODINGS[name], ceiling=ceiling)


def check_values(pixels: np.ndarray, name: object, peak: float = 1.0) -> None:
    """Refuse pixels whose white level is unknown: wide integers, and floats far outside 0..``peak``."""
    if pixels.dtype in WHITE:
        return
    if pixels.dtype.kind != "f":
        raise InputError(f"{name} holds {pixels.dtype} values; use uint8, uint16, or floats from 0 to {peak:g}.")
    low, high = pixels.min(), pixels.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinite values.")
    if high > 2 * peak or low < -0.5 * peak:  # a restorer's overshoot passes; 0..255 and -1..1 do not
        raise InputError(f"{name} holds floats from {low:g} to {high:g}; scale them to run from 0 to {peak:g}.")


def fill_range(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Data of 9 to 15 bits in uint16, scaled so that its white is 65535. Anything else is returned as it is."""
    if pixels.dtype != np.uint16 or not 8 < bits < 16:
        return pixels
    return (np.arange(65536) * (65535 / (2**bits - 1))).round().clip(max=65535).astype(np.uint16)[pixels]


def narrow_range(pixels: np.ndarray, bits: int) -> np.ndarray:
    """The inverse of ``fill_range``."""
    return (np.arange(65536) * ((2**bits - 1) / 65535)).round().astype(np.uint16)[pixels]


def bits_to_hold(highest: float) -> int:
    """The least of the depths that sensors have which holds a value."""
    return next((bits for bits in (10, 12, 14) if highest < 2**bits), 16)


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
