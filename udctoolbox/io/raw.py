"""RAW files: LibRaw reads them, and tifffile writes a DNG."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO
from typing import Any, TypeVar

import numpy as np
import tifffile

from udctoolbox.io.bayer import demosaic, mosaic
from udctoolbox.io.colour import SRGB_TO_XYZ
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import MAX_PIXELS, Frame, Header, RawColour, UnsupportedError
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.tags import ORIENTATION

T = TypeVar("T")
DNG_VERSION = 50706
_FLIP_TO_EXIF = (1, 2, 4, 3, 5, 8, 6, 7)  # LibRaw's flip has a bit each for mirror, upside down and transposed
_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
# Make and model, colour matrices, balance, baseline exposure, illuminants, forward matrices, the default crop, and the
# opcodes (lens shading and distortion) that apply to the active area. Restoration changes none of them.
_CARRIED = (271, 272, 50708, *range(50719, 50731), 50778, 50779, 50964, 50965, 51009, 51022)


def open_raw(content: bytes) -> Header:
    """The pixels are the visible area as linear camera RGB in uint16, from the black level to the white level."""
    import rawpy

    raw: Any = rawpy.RawPy()
    try:
        raw.open_buffer(BytesIO(content))
        size = raw.sizes.height, raw.sizes.width
        if size[0] * size[1] > MAX_PIXELS:
            return Header(size, lambda: np.empty(0))  # refused by its size
        dng_tags = _dng_tags(content)
        _in_a_new_thread(raw.unpack)
    except rawpy.LibRawFileUnsupportedError as error:
        problem = "is in a RAW format or codec that LibRaw does not read, or its header is damaged"
        raise UnsupportedError(f"{problem}. Convert it to a lossless DNG") from error
    if raw.num_colors not in (1, 3):
        raise UnsupportedError("comes from a sensor with four colours, which is not read")

    encoding, colour = Encoding(curve="linear", bits=16), _colour(raw, dng_tags)
    if raw.raw_type == rawpy.RawType.Flat and np.shape(raw.raw_pattern) == (2, 2):
        top, left = raw.sizes.top_margin, raw.sizes.left_margin
        sites = [raw.raw_color(top + row, left + column) for row in range(2) for column in range(2)]
        if (pattern := "".join(chr(raw.color_desc[site]) for site in sites)) in _PATTERNS:
            black = tuple(raw.black_level_per_channel[site] for site in sites)
            white = min(raw.white_level, *raw.camera_white_level_per_channel or [raw.white_level])
            encoding = replace(encoding, bayer=pattern, black=black, white=white)

    def load() -> np.ndarray:
        if not encoding.bayer:  # X-Trans, monochrome, or a linear DNG
            linear: dict[str, Any] = dict(gamma=(1, 1), no_auto_bright=True, adjust_maximum_thr=0, output_bps=16)
            linear |= dict(output_color=rawpy.ColorSpace.raw, user_wb=[1, 1, 1, 1], user_flip=0)
            return _in_a_new_thread(lambda: raw.postprocess(**linear))
        black = _black(encoding, size)
        light = (raw.raw_image_visible - black).clip(max=encoding.white - black) * (65535 / (encoding.white - black))
        image = demosaic(light, encoding.bayer, colour.neutral)
        return np.rint(image.clip(0, 65535, out=image), out=image).astype(np.uint16)

    geometry = Geometry.of_exif(_FLIP_TO_EXIF[raw.sizes.flip & 7])
    return Header(size, load, encoding=encoding, geometry=geometry, raw=colour)


def _in_a_new_thread(call: Callable[[], T]) -> T:
    """OpenMP keeps a team of threads for each thread that calls it. A forked process would wait for its parent's."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def _black(encoding: Encoding, size: tuple[int, ...]) -> np.ndarray:
    """Each pixel's black level."""
    block = np.array(encoding.black, np.float32).reshape(2, 2)
    return np.tile(block, (size[0] // 2 + 1, size[1] // 2 + 1))[: size[0], : size[1]]


def _dng_tags(content: bytes) -> dict[int, tuple[object, ...]]:
    """The tags to carry over, if this is a DNG. LibRaw does not notice every DNG that is cut short, so this does."""
    if not content.startswith((b"II*\0", b"MM\0*")):
        return {}
    first = tifffile.TiffFile(BytesIO(content)).pages.first
    if DNG_VERSION not in first.tags:
        return {}
    pages = [first, *(page.aspage() for page in first.pages or [] if not page.aspage().is_reduced)][:2]
    if any(np.add(page.dataoffsets, page.databytecounts).max() > len(content) for page in pages):
        raise ValueError("a strip or tile is missing")
    found = [tag for page in pages for tag in page.tags.values() if tag.code in _CARRIED]
    return {tag.code: (tag.code, tag.dtype, tag.count, tag.value, True) for tag in found}


def _colour(raw: Any, dng_tags: dict[int, tuple[object, ...]]) -> RawColour:
    balances = (raw.camera_whitebalance[:3], raw.daylight_whitebalance[:3], [1, 1, 1])
    gains = next(gains for gains in balances if min(gains) > 0)
    to_srgb = raw.color_matrix[:, :3].astype(float)  # the file's own matrix
    if not to_srgb.any():
        from_srgb = raw.rgb_xyz_matrix[:3] @ SRGB_TO_XYZ  # LibRaw's, for this model of camera
        to_srgb = np.linalg.inv(from_srgb / from_srgb.sum(1, keepdims=True)) if from_srgb.any() else np.eye(3)
    return RawColour(tuple(min(gains) / gain for gain in gains), to_srgb, dng_tags)


def encode_dng(frame: Frame) -> bytes:
    """Linear uint16 RGB as a DNG in the sensor's orientation: a mosaic with the frame's levels, or else all colours."""
    pixels, encoding = frame.on_sensor().pixels, frame.encoding
    colour = frame.raw or RawColour((1, 1, 1), np.eye(3))

    def rationals(code: int, kind: str, values: Any) -> tuple[object, ...]:
        parts = [part for value in np.ravel(values) for part in (round(value * 1_000_000), 1_000_000)]
        return code, kind, len(parts) // 2, parts, True

    from_xyz = np.diag(colour.neutral) @ np.linalg.inv(SRGB_TO_XYZ @ colour.to_srgb)
    own = [(50708, "s", 0, "udctoolbox", True), rationals(50721, "2i", from_xyz), (50778, "H", 1, 21, True)]  # D65
    tags = [*(colour.dng_tags.values() if 50721 in colour.dng_tags else own)]
    if not any(tag[0] in (50728, 50729) for tag in tags):
        tags += [rationals(50728, "2I", colour.neutral)]
    tags += [(DNG_VERSION, "B", 4, (1, 4, 0, 0), True), (ORIENTATION, "H", 1, frame.geometry.exif(), True)]
    if encoding.bayer:
        black = _black(encoding, pixels.shape)
        pixels = (mosaic(pixels, encoding.bayer) * ((encoding.white - black) / 65535) + black).round().astype(np.uint16)
        tags += [(33421, "H", 2, (2, 2), True), (33422, "B", 4, tuple(map("RGB".index, encoding.bayer)), True)]
        tags += [(50713, "H", 2, (2, 2), True), (50714, "I", 4, encoding.black, True)]
        tags += [(50717, "I", 1, encoding.white, True)]
    layout: dict[str, Any] = dict(photometric="cfa" if encoding.bayer else "linear_raw", subfiletype=0)
    layout |= dict(planarconfig="contig") if pixels.shape[2:] == (3,) else {}
    tifffile.imwrite(file := BytesIO(), pixels.squeeze(), extratags=tags, metadata=None, **layout)
    return file.getvalue()
