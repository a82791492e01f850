"""PNG files."""

import struct
import zlib
from collections.abc import Iterable, Iterator

import imagecodecs
import numpy as np

from udctoolbox.io.encodings import Encoding, fill_range
from udctoolbox.io.frame import Frame, Header, only_one
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.tags import Tags, read_exif, valid_dpi

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FOR_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_INCH, _MOST_PROFILE_BYTES = 0.0254, 1 << 24


def open_png(content: bytes) -> Header:
    chunks = list(_chunks(memoryview(content)))
    found = {key: bytes(chunk[8:-4]) for key, chunk in chunks if key != b"IDAT"}
    width, height, depth = struct.unpack_from(">IIB", found[b"IHDR"])
    only_one(int.from_bytes(found.get(b"acTL", b"")[:4]), "frames of an animation")
    orientation, colour = read_exif(found.get(b"eXIf"))
    colour = {key: found[key] for key in (b"cICP", b"sRGB", b"gAMA", b"cHRM") if key in found} or colour
    packed = found.get(b"iCCP", b"").partition(b"\0")[2][1:]
    *density, in_metres = struct.unpack(">IIB", found.get(b"pHYs", bytes(9)))
    dpi = valid_dpi([_INCH * dots * in_metres for dots in density])
    tags = Tags(zlib.decompressobj().decompress(packed, _MOST_PROFILE_BYTES) or None, colour, dpi)
    bits = max(found[b"sBIT"][:3]) if depth == 16 and b"sBIT" in found else None

    def load() -> np.ndarray:
        # libpng would print its opinion of the other chunks.
        pixels = imagecodecs.png_decode(b"".join([SIGNATURE, *(chunk for key, chunk in chunks if key in _FOR_PIXELS)]))
        return fill_range(pixels, bits) if bits and pixels.max() < 1 << bits else pixels

    encoding = Encoding(curve=tags.curve(), bits=bits)
    return Header((height, width), load, encoding=encoding, geometry=Geometry.of_exif(orientation), tags=tags)


def _chunks(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's type, and the whole chunk: length, type, data and checksum."""
    start, key = len(SIGNATURE), b""
    while key != b"IEND":
        length, key = struct.unpack_from(">I4s", content, start)
        chunk = content[start : start + length + 12]
        if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            raise ValueError("a chunk fails its checksum")
        yield key, chunk
        start += len(chunk)


def encode_png(frame: Frame) -> bytes:
    """The Sub filter and libdeflate, which together are twice as fast as libpng at its fastest."""
    pixels, tags = frame.with_alpha(), frame.tags
    if pixels.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"A PNG holds uint8 or uint16, not {pixels.dtype}.")
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered, step = np.insert(rows, 0, 1, axis=1), channels * pixels.itemsize
    filtered[:, 1 + step :] -= rows[:, :-step]

    def chunks() -> Iterable[tuple[bytes, bytes]]:
        yield b"IHDR", struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, (0, 4, 2, 6)[channels - 1])
        if frame.encoding.bits and pixels.itemsize == 2:
            yield b"sBIT", bytes([16] * channels)  # so that a dark picture is not taken for 12-bit data
        if tags.icc_profile:
            yield b"iCCP", b"icc\0\0" + zlib.compress(tags.icc_profile)
        yield from ((key, data) for key, data in tags.colour.items() if key != b"sRGB" or not tags.icc_profile)
        if tags.dpi:
            yield b"pHYs", struct.pack(">IIB", *(round(dots / _INCH) for dots in tags.dpi), 1)
        yield b"IDAT", bytes(imagecodecs.deflate_encode(filtered.tobytes(), level=1))
        yield b"IEND", b""

    parts = [SIGNATURE]
    for key, data in chunks():
        parts += [len(data).to_bytes(4), key, data, zlib.crc32(data, zlib.crc32(key)).to_bytes(4)]
    return b"".join(parts)
