"""TIFF files."""

import math
import struct
from io import BytesIO

import imagecodecs
import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from udctoolbox.io.bitmaps import pixels_of
from udctoolbox.io.colour import SRGB_TO_XYZ
from udctoolbox.io.encodings import WHITE, Encoding, fill_range
from udctoolbox.io.frame import Frame, Header, UnsupportedError, only_one
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.jpeg import decode_whole
from udctoolbox.io.raw import DNG_VERSION, open_raw
from udctoolbox.io.tags import ORIENTATION, SRGB, Tags, valid_dpi

_LOG_CODECS = (COMPRESSION.SGILOG, COMPRESSION.SGILOG24)
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_FOR_PILLOW = (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR)
_LAYOUT_TAGS = {256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339}


def open_tiff(content: bytes) -> Header:
    file = tifffile.TiffFile(BytesIO(content))
    if DNG_VERSION in file.pages.first.tags or file.pages.first.photometric == PHOTOMETRIC.CFA:
        return open_raw(content)
    pages = [page.aspage() for page in file.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    only_one(len(pages) * pages[0].imagedepth, "pages")
    page = pages[0]
    _check_whole(page, content)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS and page.compression not in _LOG_CODECS:
        codec = getattr(page.compression, "name", page.compression)
        raise UnsupportedError(f"is a TIFF in the codec {codec}, which is not read. Save it with Deflate or LZW")
    if page.samplesperpixel > 4:
        raise UnsupportedError(f"has {page.samplesperpixel} channels. Save it with 1 to 4")

    dots = page.get_resolution(tifffile.RESUNIT.INCH) if page.resolutionunit != tifffile.RESUNIT.NONE else None
    converted = page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)
    colour = SRGB if page.tags.valueof("ExifTag", {}).get("ColorSpace") == 1 else {}
    planes = page.photometric in _GREY and page.samplesperpixel > 2
    tags = Tags(None if converted else page.iccprofile, colour, valid_dpi(dots), planes)
    geometry, bits = Geometry.of_exif(page.tags.valueof(ORIENTATION)), _bits(page)
    return Header(
        (page.imagelength, page.imagewidth),
        lambda: _pixels(page, content, geometry, bits),
        lambda plane: not planes and (page.samplesperpixel == 2 or _is_opacity(plane)),
        encoding=Encoding(curve="linear" if page.compression in _LOG_CODECS else tags.curve(), bits=bits),
        geometry=geometry,
        tags=tags,
    )


def _check_whole(page: tifffile.TiffPage, content: bytes) -> None:
    """tifffile passes over a tag that it cannot parse, and fills a missing strip or tile with black."""
    layout = page.parent.tiff
    (count,) = struct.unpack_from(layout.tagnoformat, content, page.offset)
    starts = (page.offset + layout.tagnosize + index * layout.tagsize for index in range(count))
    listed = {struct.unpack_from(f"{layout.byteorder}H", content, start)[0] for start in starts}
    if any(code not in page.tags for code in listed & _LAYOUT_TAGS):
        raise ValueError("a tag is unreadable")
    parts = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(parts) < math.prod(page.chunked) or not all(
        0 < start < start + size <= len(content) for start, size in parts
    ):
        raise ValueError("a strip or tile is missing")


def _bits(page: tifffile.TiffPage) -> int | None:
    """How many bits of 16 hold data, if the file says."""
    if page.dtype != np.uint16 or page.photometric == PHOTOMETRIC.PALETTE:
        return None
    highest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return page.bitspersample if page.bitspersample < 16 else highest.bit_length() if highest > 255 else None


def _pixels(page: tifffile.TiffPage, content: bytes, geometry: Geometry, bits: int | None) -> np.ndarray:
    if page.compression in _LOG_CODECS:
        light = imagecodecs.tiff_decode(content, page.index)
        return light if light.ndim == 2 else light @ np.linalg.inv(SRGB_TO_XYZ).T.astype(np.float32)
    jpeg = page.compression == COMPRESSION.JPEG
    if jpeg and page.bitspersample == 8:  # only to hear of damage
        for start, size in zip(page.dataoffsets, page.databytecounts, strict=True):
            part = (page.jpegtables or b"\xff\xd8\0\0")[:-2] + content[start + 2 : start + size]
            decode_whole(part, "CMYK" if page.shaped[-1] == 4 else "GRAY" if page.shaped[-1] == 1 else "RGB")
    photometric = PHOTOMETRIC.RGB if jpeg and page.photometric == PHOTOMETRIC.YCBCR else page.photometric
    if photometric in _FOR_PILLOW:
        try:
            image = TiffImagePlugin.TiffImageFile(BytesIO(content))
        except SyntaxError as error:
            raise UnsupportedError(
                "is a TIFF in a kind of CMYK, Lab or YCbCr that is not read. Save it as RGB"
            ) from error
        return geometry.to_sensor(pixels_of(image))  # Pillow has turned it upright
    if photometric not in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE):
        raise UnsupportedError(f"is a TIFF in the colour model {photometric}, which is not read. Save it as RGB")

    pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colours = page.colormap.T >> 8 * (page.colormap.max() > 255)  # some writers store 8 bits
        return colours.astype(np.uint8)[pixels[..., 0].astype(np.uint16)]
    if page.bitspersample < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    elif bits and pixels.max() < 1 << bits:
        pixels = fill_range(pixels, bits)
    white = WHITE.get(pixels.dtype, 1)
    if photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = white - pixels[..., 0]
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and _is_opacity(pixels[..., -1]):
        straight = pixels[..., :-1] / np.maximum(pixels[..., -1:] / np.float32(white), 1e-6)
        pixels[..., :-1] = straight if white == 1 else straight.round().clip(0, white)
    return pixels


def _is_opacity(plane: np.ndarray) -> bool:
    """Writers label any fourth channel as alpha, a Bayer plane too. Real alpha is constant, or mostly on or off."""
    plane = plane[:: len(plane) // 256 + 1]
    opaque = plane == WHITE.get(plane.dtype, 1)
    return bool(plane.min() == plane.max() or (opaque.any() and (opaque | (plane == 0)).mean() > 0.5))


def encode_tiff(frame: Frame) -> bytes:
    pixels, tags, file = frame.with_alpha(), frame.tags, BytesIO()
    colour = frame.pixels.shape[2] > 2 and not tags.planes
    tifffile.imwrite(
        file,
        pixels if pixels.shape[2] > 1 else pixels[..., 0],
        photometric="rgb" if colour else "minisblack",
        planarconfig="contig" if pixels.shape[2] > 1 else None,
        extrasamples=None if frame.alpha is None else ["unassalpha"],
        iccprofile=tags.icc_profile or (imagecodecs.cms_profile("srgb") if colour and tags.colour == SRGB else None),
        resolution=tags.dpi,
        metadata=None,
    )
    return file.getvalue()
