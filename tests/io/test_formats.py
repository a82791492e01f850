import struct
import zlib
from io import BytesIO
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from udctoolbox import InputError
from udctoolbox.io.formats import encode, open_image
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import open_file, read_frame, to_tensor, write_frame

Y, X = np.mgrid[:32, :48]
RAMPS = np.dstack([5 * X, 8 * Y, 2 * (X + Y)]).astype(np.uint8)  # what the HEIC files hold: pi-heif cannot write
NOISY = RAMPS // 2 + np.random.default_rng(0).integers(100, size=RAMPS.shape, dtype=np.uint8)
HEIC = Path(__file__).parent / "heic"


def saved(kind, pixels=NOISY, **options):
    Image.fromarray(pixels).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels=NOISY, **options):
    tifffile.imwrite(file := BytesIO(), pixels, **options)
    return file.getvalue()


def decoded(content, name="file"):
    return open_image(content, name).decode()


def exif(orientation=1, space=None):
    tags = Image.Exif()
    tags[274] = orientation
    if space:
        tags.get_ifd(34665)[40961] = space
    return tags


def chunk(kind, data):
    (info := PngInfo()).add(kind, data)
    return info


def error(pixels, expected=RAMPS):
    return 255 * (to_tensor(pixels) - to_tensor(expected)).abs().mean()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
def test_every_format_comes_upright_and_knows_how_it_lay_on_the_sensor(kind):
    for orientation in range(1, 9):
        header = open_image(saved(kind, RAMPS, exif=exif(orientation)), "misnamed.png")
        frame = header.decode()
        assert header.size == (32, 48) and frame.geometry.exif() == orientation
        assert frame.pixels.shape[0] == (32 if orientation < 5 else 48) and error(frame.on_sensor().pixels) < 2


@pytest.mark.parametrize("orientation", [2, 4, 5, 6, 7])
def test_heic_orientation_comes_from_the_container(orientation):
    frame = read_frame(HEIC / f"orientation{orientation}.heic")
    assert frame.geometry.exif() == orientation and error(frame.on_sensor().pixels) < 1


def test_declared_depths_of_10_to_14_bits_fill_the_range():
    deep = RAMPS.astype(np.uint16)
    png = imagecodecs.png_encode(deep * 16)
    significant = b"\0\0\0\3sBIT\x0c\x0c\x0c" + zlib.crc32(b"sBIT\x0c\x0c\x0c").to_bytes(4)
    for content in (
        (HEIC / "deep.heic").read_bytes(),
        imagecodecs.avif_encode(deep * 4, bitspersample=10),
        tiff(deep * 16, bitspersample=12, photometric="rgb"),
        tiff(deep * 64, extratags=[(281, "H", 3, [16383] * 3)]),
        png[:33] + significant + png[33:],
    ):
        pixels = decoded(bytes(content)).pixels
        assert pixels.dtype == np.uint16 and error(pixels) < 1


def test_tiffs_as_people_save_them():
    for codec in ("zstd", "tiff_lzw", "packbits", "jpeg"):
        assert error(decoded(saved("TIFF", RAMPS, compression=codec)).pixels) < 1
    for mode in ("CMYK", "LAB", "YCbCr"):
        Image.fromarray(RAMPS).convert(mode).save("a.tif", exif=exif(6))
        assert error(read_frame("a.tif").on_sensor().pixels) < 1.5
    (palette := Image.fromarray(RAMPS).quantize(16)).save("a.tif")
    assert np.array_equal(read_frame("a.tif").pixels, palette.convert("RGB"))
    assert np.array_equal(decoded(tiff(255 - RAMPS[..., 0], photometric="miniswhite")).pixels, RAMPS[..., :1])
    cv2.imwrite("a.tif", RAMPS[..., ::-1] / np.float32(255), [cv2.IMWRITE_TIFF_COMPRESSION, 34676])  # LogLuv
    assert error(read_frame("a.tif").pixels) < 1


def test_a_fourth_plane_is_alpha_only_if_it_looks_like_it():
    planes, cut_out = np.dstack([NOISY, NOISY[..., 1]]), np.dstack([NOISY, 255 * (X > 9).astype(np.uint8)])
    for options in (dict(photometric="rgb"), dict(photometric="minisblack", planarconfig="contig")):
        frame = decoded(tiff(planes, **options))
        assert np.array_equal(frame.pixels, planes) and np.array_equal(decoded(encode(frame, ".tif")).pixels, planes)
    assert np.array_equal(decoded(tiff(cut_out, photometric="rgb")).alpha, cut_out[..., 3:])
    halved = np.dstack([RAMPS // 2, np.full(X.shape, 128, np.uint8)])
    assert error(decoded(tiff(halved, photometric="rgb", extrasamples=["assocalpha"])).pixels) < 1


def test_further_pages_are_refused_but_a_thumbnail_is_not():
    more = dict(save_all=True, append_images=[Image.fromarray(RAMPS)])
    for kind in ("TIFF", "PNG", "WEBP", "AVIF"):
        with pytest.raises(InputError, match=r"file holds 2 (pages|frames)"):
            decoded(saved(kind, **more))
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(RAMPS[::4, ::4], subfiletype=1)
        writer.write(RAMPS)
    assert np.array_equal(read_frame("a.tif").pixels, RAMPS)


@pytest.mark.parametrize(
    ("content", "curve"),
    [
        (saved("PNG"), None),
        (saved("JPEG"), None),
        (saved("PNG", pnginfo=chunk(b"gAMA", (100_000).to_bytes(4))), "linear"),
        (saved("PNG", pnginfo=chunk(b"gAMA", (45_455).to_bytes(4))), "srgb"),
        (saved("PNG", pnginfo=chunk(b"gAMA", (55_556).to_bytes(4))), 1.8),
        (saved("PNG", pnginfo=chunk(b"sRGB", b"\0")), "srgb"),
        (saved("PNG", pnginfo=chunk(b"cICP", bytes([1, 8, 0, 1]))), "linear"),
        (saved("PNG", pnginfo=chunk(b"cICP", bytes([9, 16, 0, 1]))), "PQ"),
        (saved("JPEG", exif=exif(space=1)), "srgb"),
        (saved("JPEG", exif=exif(space=65535)), None),
        (saved("JPEG", exif=exif(space=1), icc_profile=imagecodecs.cms_profile("linearrgb")), "linear"),
        (saved("WEBP", icc_profile=imagecodecs.cms_profile("srgb")), "srgb"),
        (saved("TIFF", NOISY[..., 0], icc_profile=imagecodecs.cms_profile("gray", gamma=1.8)), 1.8),
        (bytes(imagecodecs.avif_encode(NOISY, transfer=8)), "linear"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_declared_curve_is_read_and_carries_over(content, curve):
    frame = decoded(content)
    assert frame.encoding.curve == decoded(encode(frame, ".png")).encoding.curve == curve


@pytest.mark.parametrize(("kind", "suffix"), [("PNG", ".png"), ("JPEG", ".png"), ("TIFF", ".tif")])
def test_resolution_carries_over_and_none_is_made_up(kind, suffix):
    write_frame(f"a{suffix}", decoded(saved(kind, dpi=(300, 200))))
    assert Image.open(f"a{suffix}").info["dpi"] == pytest.approx((300, 200), abs=0.01)
    write_frame(f"a{suffix}", decoded(saved(kind)))
    assert open_file(f"a{suffix}").tags.dpi is None


def test_a_jpeg_gives_its_tables_row_by_row_and_its_subsampling():
    compression = open_image(saved("JPEG", quality=50, subsampling="4:2:2"), "file").compression
    assert compression.luma[:9] == (16, 11, 10, 16, 24, 40, 51, 61, 12)  # ITU-T T.81, tables K.1 and K.2
    assert compression.chroma[:4] == (17, 18, 24, 47) and compression.subsampling == (1, 2)


def test_the_quirks_of_cameras_jpegs_are_not_damage():
    content = saved("JPEG")
    scan = content.index(b"\xff\xda")
    for quirky in (
        content[: scan + 12] + b"\0" + content[scan + 13 :],  # a scan that ends at coefficient 0
        content[:scan] + b"\0\0" + content[scan:],
        content[:-2] + bytes(40) + content[-2:],
        content + b"a motion photo's video",
    ):
        assert np.array_equal(decoded(quirky).pixels, decoded(content).pixels)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved("GIF"), "is a GIF file, a format that is not read"),
        (bytes(imagecodecs.jpegxl_encode(NOISY)), "JPEG XL"),
        (b"some text", "does not start as PNG, JPEG"),
        (bytes(imagecodecs.jpeg8_encode(NOISY.astype(np.uint16), bitspersample=12)), "a codec that is not read"),
        (tiff().replace(struct.pack("<HHIH", 259, 3, 1, 1), struct.pack("<HHIH", 259, 3, 1, 32809)), "THUNDERSCAN"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_valid_file_that_is_not_read_says_why(content, cause):
    with pytest.raises(InputError, match=cause):
        decoded(content)


FILES = {
    "PNG": saved("PNG", pnginfo=chunk(b"sRGB", b"\0")),
    "JPEG": saved("JPEG"),
    "progressive JPEG": saved("JPEG", progressive=True),
    "TIFF": tiff(),
    "Deflate TIFF": tiff(compression="zlib", tile=(16, 16)),
    "JPEG TIFF": tiff(compression="jpeg", tile=(16, 16)),
    "WebP": saved("WEBP"),
    "AVIF": saved("AVIF"),
    "HEIC": (HEIC / "deep.heic").read_bytes(),
    "BMP": saved("BMP"),
    "npy": encode(Frame(NOISY), ".npy"),
}


def right_or_refused(damaged, original):
    try:
        return np.array_equal(decoded(damaged).pixels, original)
    except InputError as refusal:
        return str(refusal).startswith("file ")


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_lost_its_end_or_a_run_of_bytes_is_right_or_refused(kind):
    """JPEG has no checksum. It can tell a loss that leaves it short of blocks, as 400 bytes do here."""
    content, rng = FILES[kind], np.random.default_rng(0)
    original = decoded(content).pixels
    for start in rng.integers(len(content), size=60):
        assert right_or_refused(content[:start], original), start
        assert right_or_refused(content[:start] + content[start + 400 :], original), start


@pytest.mark.parametrize("kind", FILES)
def test_a_changed_byte_raises_nothing_else_and_is_caught_by_formats_with_checksums(kind):
    content, rng = FILES[kind], np.random.default_rng(0)
    original = decoded(content).pixels
    checked_from = {"PNG": 0, "Deflate TIFF": content.find(b"\x78\x9c")}.get(kind, len(content))
    for start in rng.integers(len(content), size=60):
        damaged = bytearray(content)
        damaged[start] ^= int(rng.integers(1, 256))
        assert right_or_refused(bytes(damaged), original) or start < checked_from, start


def test_a_tiff_with_a_missing_tile_or_an_unreadable_tag_is_refused():
    content = tiff(compression="zlib", predictor=True, tile=(16, 16))
    tags = tifffile.TiffFile(BytesIO(content)).pages.first.tags
    for start in (tags["TileByteCounts"].valueoffset, tags["TileOffsets"].valueoffset, tags["Predictor"].offset + 2):
        with pytest.raises(InputError, match="damaged"):
            decoded(content[:start] + bytes(2) + content[start + 2 :])
