"""JPEG files. Pillow reads the header, and simplejpeg the pixels, because it alone reports libjpeg's warnings."""

import re
from io import BytesIO

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from udctoolbox.io.bitmaps import header_of, pixels_of
from udctoolbox.io.frame import Compression, Frame, Header, UnsupportedError

_SEGMENT = re.compile(rb"\xff([^\0\xff])(..)", re.DOTALL)
_PADDING = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


def open_jpeg(content: bytes) -> Header:
    try:
        image = JpegImagePlugin.JpegImageFile(BytesIO(content))
    except SyntaxError as error:
        if "cannot handle" in str(error):
            raise UnsupportedError("is a JPEG of more than 8 bits, a codec that is not read. Save it as PNG") from error
        raise

    def load() -> np.ndarray:
        pixels = decode_whole(content, {"L": "GRAY"}.get(image.mode, image.mode))
        return pixels_of(image) if pixels is None or image.mode == "CMYK" else pixels

    return header_of(image, load, compression=_compression(image))


def decode_whole(content: bytes, colours: str) -> np.ndarray | None:
    """Decode, and raise where libjpeg would fill in for bad data. ``None`` leaves a sound file to another decoder."""
    try:
        return simplejpeg.decode_jpeg(_without_quirks(content), colours, strict=True)
    except ValueError as error:
        padding = _PADDING.search(str(error))  # video encoders pad with zeros; other bytes mean a lost position
        if "determine subsampling" in str(error) or (padding and bytes(int(padding[1])) + b"\xff\xd9" in content):
            return None
        raise


def _without_quirks(content: bytes) -> bytes:
    """Mend the harmless faults in cameras' headers, as libjpeg would stop at them and not get to any damage."""
    parts, position, sequential = [content[:2]], 2, False
    while found := _SEGMENT.search(content, position):  # passing over stray bytes between segments
        marker, position = found[1], found.start(2) + max(2, int.from_bytes(found[2]))
        segment, sequential = content[found.start() : position], sequential or marker in b"\xc0\xc1"
        if marker == b"\xda":  # the first scan, which in a sequential file has the coefficients 0 to 63
            return b"".join([*parts, segment[:-3] + b"\0\x3f\0" if sequential else segment, content[position:]])
        parts.append(segment[:9] + b"\1" + segment[10:] if segment[4:9] == b"JFIF\0" else segment)  # version 1
    return content


def _compression(image: JpegImagePlugin.JpegImageFile) -> Compression | None:
    if not image.quantization:  # lossless
        return None
    (_, across, down, luma), (_, chroma_across, chroma_down, chroma) = image.layer[0], image.layer[:2][-1]
    tables = tuple(image.quantization[luma]), tuple(image.quantization[chroma])
    return Compression(*tables, (max(down // chroma_down, 1), max(across // chroma_across, 1)))


def encode_jpeg(frame: Frame) -> bytes:
    """At quality 95, without chroma subsampling."""
    pixels = frame.pixels if frame.pixels.dtype == np.uint8 else (frame.pixels >> 8).astype(np.uint8)
    image, file = Image.fromarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]), BytesIO()
    image.save(file, "JPEG", quality=95, subsampling=0, icc_profile=frame.tags.icc_profile)
    return file.getvalue()
