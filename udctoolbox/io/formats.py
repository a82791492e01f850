"""From the bytes of an image file to a frame and back. No decoder keeps threads, so forked processes can read."""

import struct
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, JpegImagePlugin, PngImagePlugin

from udctoolbox.errors import InputError
from udctoolbox.io.frame import Frame
from udctoolbox.io.geometry import Geometry

MAX_PIXELS = 120_000_000


def check_size(name: object, height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{name} is {width}x{height}; images must have 1 to {MAX_PIXELS:,} pixels.")


def decode(content: bytes, name: object) -> Frame:
    """A PNG, JPEG or TIFF file, whatever its name."""
    if content.startswith((b"II", b"MM")):
        page = tifffile.TiffFile(BytesIO(content)).pages.first
        check_size(name, page.imagelength, page.imagewidth)
        profile, orientation = page.iccprofile, page.tags.valueof(274)
        if page.photometric in (1, 2) and page.bitspersample >= 8:  # grey or RGB
            pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        else:  # Pillow turns a TIFF upright itself
            pixels, profile, orientation = np.array(Image.open(BytesIO(content)).convert("RGB")), None, 1
    else:
        png = content.startswith(b"\x89PNG")
        image = (PngImagePlugin.PngImageFile if png else JpegImagePlugin.JpegImageFile)(BytesIO(content))
        check_size(name, image.height, image.width)
        profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
        orientation = Image.Image.getexif(image).get(274)
        pixels = imagecodecs.png_decode(content) if png else np.array(image.convert(Image.getmodebase(image.mode)))
    geometry = Geometry.of_exif(orientation)
    pixels = np.ascontiguousarray(geometry.from_sensor(np.atleast_3d(pixels)))
    pixels, alpha = (pixels[..., :-1], pixels[..., -1:]) if pixels.shape[2] in (2, 4) else (pixels, None)
    return Frame(pixels, alpha, geometry=geometry, icc_profile=profile)


def encode(frame: Frame, suffix: str) -> bytes:
    """The bytes of a file with this suffix, at the pixels' own depth."""
    pixels = frame.pixels if frame.alpha is None else np.concatenate([frame.pixels, frame.alpha], 2)
    (height, width, channels), file, profile = pixels.shape, BytesIO(), frame.icc_profile
    if suffix == ".npy":
        np.save(file, pixels)
    elif suffix in (".tif", ".tiff"):
        kind, planes = "rgb" if channels > 2 else "minisblack", "contig" if channels > 1 else None
        samples = pixels if planes else pixels[..., 0]
        tifffile.imwrite(file, samples, photometric=kind, planarconfig=planes, iccprofile=profile, metadata=None)
    elif suffix == ".png":  # libdeflate on the Sub filter is twice as fast as libpng
        rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
        filtered, step = np.insert(rows, 0, 1, axis=1), channels * pixels.itemsize
        filtered[:, 1 + step :] -= rows[:, :-step]
        chunks = {b"IHDR": struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, (0, 4, 2, 6)[channels - 1])}
        chunks |= {b"iCCP": b"icc\0\0" + zlib.compress(profile)} if profile else {}
        chunks |= {b"IDAT": bytes(imagecodecs.deflate_encode(filtered.tobytes(), level=1)), b"IEND": b""}
        file.write(b"\x89PNG\r\n\x1a\n")
        for key, data in chunks.items():
            file.writelines([len(data).to_bytes(4), key, data, zlib.crc32(data, zlib.crc32(key)).to_bytes(4)])
    else:
        image = Image.fromarray(pixels[..., :3] if channels > 2 else pixels[..., 0])
        image.save(file, "JPEG", quality=95, subsampling=0, icc_profile=profile)
    return file.getvalue()
