"""HEIC and AVIF files, which share a container (ISO/IEC 23008-12)."""

import re
from io import BytesIO

import imagecodecs
import numpy as np

from udctoolbox.io.encodings import Encoding, fill_range
from udctoolbox.io.frame import Header, UnsupportedError, only_one
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.tags import Tags, read_exif


def open_heic(content: bytes) -> Header:
    import pi_heif

    if not _property(content, b"hvcC", None):
        raise UnsupportedError("is a HEIF file whose codec is not HEVC or AV1. Save it as PNG or TIFF")
    file = pi_heif.open_heif(BytesIO(content), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    only_one(len(file), "images")
    tags, geometry, bits = _tags(content, file.info), _geometry(content), file.info["bit_depth"]

    def load() -> np.ndarray:
        return geometry.to_sensor(fill_range(np.array(file), bits))  # libheif has turned it upright

    size = file.size if geometry.turn % 180 else file.size[::-1]
    return Header(size, load, encoding=Encoding(curve=tags.curve(), bits=bits), geometry=geometry, tags=tags)


def open_avif(content: bytes) -> Header:
    """Pillow reads the header only, as it would cut the pixels to 8 bits."""
    from PIL.AvifImagePlugin import AvifImageFile

    image = AvifImageFile(BytesIO(content))
    only_one(image.n_frames, "frames of an animation")
    tags, flags = _tags(content, image.info), _property(content, b"av1C", 3)[2]
    bits = 12 if flags & 0x20 else 10 if flags & 0x40 else 8

    def load() -> np.ndarray:
        return fill_range(imagecodecs.avif_decode(content), bits)

    encoding = Encoding(curve=tags.curve(), bits=bits)
    return Header(image.size[::-1], load, encoding=encoding, geometry=_geometry(content), tags=tags)


def _property(content: bytes, kind: bytes, length: int | None) -> bytes:
    """The start of the first item property of a kind, which is the main image's. Without a length, its name."""
    start = content.index(b"ipco")
    properties = content[start : start + int.from_bytes(content[start - 4 : start])]
    found = re.search(b"%s(.{%d})" % (kind, length or 0), properties, re.DOTALL)
    return found[1 if length else 0] if found else b""


def _tags(content: bytes, info: dict) -> Tags:
    profile, colour, codes = info.get("icc_profile"), read_exif(info.get("exif"))[1], _property(content, b"colrnclx", 4)
    if codes and codes[3] != 2 and not profile:  # 2 is "unspecified"
        colour = {b"cICP": bytes([1 if codes[1] == 2 else codes[1], codes[3], 0, 1])}
    return Tags(profile or None, colour)


def _geometry(content: bytes) -> Geometry:
    """The container's own turn (anticlockwise) and then mirror. It tells readers to ignore EXIF's."""
    turn, axis = 90 * (int.from_bytes(_property(content, b"\x09irot", 1)) & 3), _property(content, b"\x09imir", 1)
    if not axis:
        return Geometry(-turn % 360)
    return Geometry(turn if axis[0] & 1 else (turn + 180) % 360, mirror=True)  # axis 0 swaps top and bottom
