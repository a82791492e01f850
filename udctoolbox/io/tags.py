"""A file's colour and resolution tags, and the transfer curve that they declare."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from udctoolbox.io.colour import Curve

SRGB = {b"sRGB": b"\0"}
ORIENTATION, COLOUR_SPACE, EXIF_IFD, INTEROPERABILITY_IFD = 274, 40961, 34665, 40965
_ADOBE_RGB = {
    b"gAMA": (45471).to_bytes(4),
    b"cHRM": struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000),
}
# Transfer characteristics of ITU-T H.273. Stills with a video curve (1, 6, 14, 15) are shown as sRGB.
_CICP: dict[int, Curve] = {5: 2.8, 8: "linear", 16: "PQ", 18: "HLG"}
_CICP |= dict.fromkeys((1, 4, 6, 13, 14, 15), "srgb")


@dataclass(frozen=True)
class Tags:
    """What carries over from a file to its result."""

    icc_profile: bytes | None = None
    colour: Mapping[bytes, bytes] = field(default_factory=dict)
    """Other statements of the colour space, whatever the format, as PNG's chunks cICP, sRGB, gAMA and cHRM."""
    dpi: tuple[float, float] | None = None
    """Across and down."""
    planes: bool = False
    """Whether a TIFF calls its channels planes of grey, and so neither colours nor alpha."""

    def curve(self) -> Curve | None:
        """The declared transfer curve. The tags rank as in the PNG specification."""
        if b"cICP" in self.colour and (code := self.colour[b"cICP"][1]) != 2:  # 2 is "unspecified"
            return _CICP.get(code, f"H.273 number {code}")
        if self.icc_profile and (curve := _profile_curve(self.icc_profile)):
            return curve
        if b"sRGB" in self.colour:
            return "srgb"
        gamma = int.from_bytes(self.colour.get(b"gAMA", b""))
        return _power_curve(100_000 / gamma) if gamma else None


def read_exif(content: bytes | None) -> tuple[object, Mapping[bytes, bytes]]:
    """The orientation, and the colour space as PNG chunks. Unreadable EXIF data says nothing, as to a viewer."""
    exif = Image.Exif()
    try:
        exif.load(content or b"")
        details = exif.get_ifd(EXIF_IFD)
        adobe = INTEROPERABILITY_IFD in details and exif.get_ifd(INTEROPERABILITY_IFD).get(1) == "R03"
        space = details.get(COLOUR_SPACE, exif.get(COLOUR_SPACE))
        return exif.get(ORIENTATION), _ADOBE_RGB if adobe else SRGB if space == 1 else {}
    except (SyntaxError, ValueError, OSError, TypeError, struct.error):
        return None, {}


def valid_dpi(dpi: Any) -> tuple[float, float] | None:
    return (float(dpi[0]), float(dpi[1])) if dpi and all(1 < value < 65536 for value in dpi) else None


def _power_curve(gamma: float) -> Curve:
    """Writers give a gamma of 2.2 for sRGB, as the PNG specification tells them to."""
    return "linear" if abs(gamma - 1) < 0.02 else "srgb" if abs(gamma - 2.2) < 0.06 else round(gamma, 2)


@lru_cache(16)
def _profile_curve(profile: bytes) -> Curve | None:
    """Found by passing a grey ramp through the profile. One that Little CMS rejects says nothing."""
    ramp, space = np.linspace(0, 1, 33, dtype=np.float32), "gray" if profile[16:20] == b"GRAY" else "rgb"
    greys = ramp[None] if space == "gray" else ramp[None, :, None].repeat(3, 2)
    try:
        xyz = imagecodecs.cms_profile("xyz")
        light = imagecodecs.cms_transform(greys, profile, xyz, colorspace=space, outcolorspace="xyz")[0, :, 1]
    except (imagecodecs.CmsError, ValueError):
        return None
    gammas = np.arange(0.5, 4, 0.01)
    errors = np.abs(ramp ** gammas[:, None] - light / max(light[-1], 1e-6)).max(1)
    return _power_curve(float(gammas[errors.argmin()])) if errors.min() < 0.03 else "of its ICC profile"
