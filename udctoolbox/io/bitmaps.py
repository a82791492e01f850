"""WebP and BMP files, and what other formats take from Pillow."""

from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import BmpImagePlugin, Image, WebPImagePlugin

from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Compression, Header, only_one
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.tags import Tags, read_exif, valid_dpi


def open_bitmap(content: bytes) -> Header:
    # Image.open would apply a limit on the size that is not ours.
    image = (BmpImagePlugin.BmpImageFile if content.startswith(b"BM") else WebPImagePlugin.WebPImageFile)(
        BytesIO(content)
    )
    only_one(getattr(image, "n_frames", 1), "frames of an animation")
    return header_of(image, lambda: pixels_of(image))


def header_of(image: Image.Image, load: Callable[[], np.ndarray], compression: Compression | None = None) -> Header:
    orientation, colour = read_exif(image.info.get("exif"))
    profile = None if image.mode == "CMYK" else image.info.get("icc_profile") or None
    tags = Tags(profile, colour, valid_dpi(image.info.get("dpi")))
    encoding, geometry = Encoding(curve=tags.curve()), Geometry.of_exif(orientation)
    return Header(image.size[::-1], load, encoding=encoding, geometry=geometry, tags=tags, compression=compression)


def pixels_of(image: Image.Image) -> np.ndarray:
    """As grey or RGB, with any alpha. CMYK goes through its profile."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        converted = ImageCms.profileToProfile(image, BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
        return np.array(converted)
    return np.array(
        image.convert("L" if image.mode in ("1", "L") else "RGBA" if image.has_transparency_data else "RGB")
    )
