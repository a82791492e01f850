"""From the bytes of an image file to a frame, and back. No decoder keeps threads, so forked processes can read."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from io import BytesIO
from pathlib import PurePath

import numpy as np

from udctoolbox.errors import InputError
from udctoolbox.io.frame import MAX_PIXELS, Frame, Header, UnsupportedError

FORMATS = "PNG, JPEG, TIFF, HEIC, WebP, AVIF, BMP, RAW or .npy"
RAW_SUFFIXES = (
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos",
    ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f",
)  # fmt: skip
LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
"""Those that a result keeps."""
COMMON_SUFFIXES = (*LOSSLESS_SUFFIXES, ".jpg", ".jpeg")
"""Of two files with one stem, such as a camera's JPEG and its DNG, these come first."""
SUFFIXES = (*COMMON_SUFFIXES, ".heic", ".heif", ".hif", ".avif", ".webp", ".bmp", *RAW_SUFFIXES)

# A format's name, how its files start, and the function that opens them, whose module is imported when it is needed.
_READ = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", "png.open_png"),
    "JPEG": (rb"\xff\xd8\xff", "jpeg.open_jpeg"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tiff.open_tiff"),
    "AVIF": (rb"....ftyp(.{4}){0,6}?avi[fs]", "heif.open_avif"),
    "HEIC": (rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", "heif.open_heic"),
    "WebP": (rb"RIFF....WEBP", "bitmaps.open_bitmap"),
    "BMP": (rb"BM", "bitmaps.open_bitmap"),
    ".npy": (rb"\x93NUMPY", "formats.open_array"),
}
_NOT_READ = {
    "GIF": rb"GIF8",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG 2000": rb"....jP  |\xff\x4f\xff\x51",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?R",
    "Netpbm": rb"P[1-7Ff]\s",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF",
    "video": rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI ",
}
_WRITE = {".png": "png.encode_png", ".dng": "raw.encode_dng", ".npy": "formats.encode_array"}
_WRITE |= dict.fromkeys((".tif", ".tiff"), "tiff.encode_tiff") | dict.fromkeys((".jpg", ".jpeg"), "jpeg.encode_jpeg")


def open_image(content: bytes, name: object) -> Header:
    """Read a file's header. The content decides the format, except that RAW files are known by their names.

    Here and in ``Header.decode``, a file that cannot be read whole is an ``InputError`` that gives the cause.
    """
    kind, opener = next(((kind, way[1]) for kind, way in _READ.items() if _starts(content, way[0])), (None, ""))
    if content and PurePath(str(name)).suffix.lower() in RAW_SUFFIXES and kind in (None, "TIFF"):
        kind, opener = "RAW", "raw.open_raw"
    if kind is None:
        if other := next((kind for kind, start in _NOT_READ.items() if _starts(content, start)), None):
            raise InputError(f"{name} is a {other} file, a format that is not read. Save it as PNG or TIFF.")
        if not content:
            raise InputError(f"{name} is cut short: it is empty. Copy or export it again.")
        raise InputError(f"{name} is cut short, damaged or not an image: it does not start as {FORMATS} files do.")

    with _explained(name, kind):
        header = _function(opener)(content)
    height, width = header.size
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{name} is {width}x{height}; images must have 1 to {MAX_PIXELS:,} pixels.")
    return replace(header, load=_explained(name, kind)(header.load))


def encode(frame: Frame, suffix: str) -> bytes:
    """The bytes of a PNG, TIFF, JPEG, DNG or .npy file, at the pixels' own depth."""
    if suffix not in _WRITE:
        raise InputError(f"Images are written as {', '.join(_WRITE)}, not as {suffix or 'a file without a suffix'}.")
    return _function(_WRITE[suffix])(frame)


def _starts(content: bytes, pattern: bytes) -> bool:
    return re.match(pattern, content, re.DOTALL) is not None


def _function(name: str) -> Callable:
    module, function = name.split(".")
    return getattr(import_module(f"udctoolbox.io.{module}"), function)


@contextmanager
def _explained(name: object, kind: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise InputError(f"{name} {error}.") from error
    except ImportError:
        raise
    except Exception as error:  # the decoders raise a dozen types
        raise InputError(f"{name} is cut short or damaged, as a {kind} file. Copy or export it again.") from error


def open_array(content: bytes) -> Header:
    version = np.lib.format.read_magic(file := BytesIO(content))
    read_header = np.lib.format.read_array_header_1_0 if version[0] == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if len(shape) not in (2, 3) or not 1 <= (*shape, 1)[2] <= 4:
        raise UnsupportedError(f"has the shape {shape}; save it as (height, width, 1 to 4 channels)")
    if dtype.hasobject:
        raise UnsupportedError("holds Python objects; save it as an array of numbers")

    def load() -> np.ndarray:
        array = np.frombuffer(content, dtype, np.prod(shape), file.tell()).reshape(shape, order="F" if fortran else "C")
        return np.array(array, dtype.newbyteorder("="), order="C")

    return Header((shape[0], shape[1]), load, lambda plane: False)


def encode_array(frame: Frame) -> bytes:
    np.save(file := BytesIO(), frame.with_alpha())
    return file.getvalue()
