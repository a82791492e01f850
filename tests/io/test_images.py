import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from udctoolbox import InputError
from udctoolbox.io.colour import convert
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import list_images, read_frame, read_image, read_photo, to_pixels, to_tensor, write_frame
from udctoolbox.io.tags import SRGB, Tags

RGB = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".TIF", ".npy"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_16_bit_ramp_keeps_every_level(suffix, channels):
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(channels, 2)
    write_frame(f"ü x{suffix}", Frame(to_pixels(to_tensor(ramp), np.uint16)))
    back = read_frame(f"ü x{suffix}").pixels
    assert back.dtype == np.uint16 and np.array_equal(back, ramp)


def test_one_image_in_every_format_is_one_tensor():
    Image.fromarray(RGB).save("a.png")
    np.save("b.npy", RGB)
    np.save("c.npy", RGB / 255)
    np.save("d.npy", np.asfortranarray(RGB / 255).astype(">f4"))
    tifffile.imwrite("planar.tif", RGB.transpose(2, 0, 1).astype(np.uint16) * 257, photometric="rgb", planarconfig=2)
    tifffile.imwrite("float.tif", (RGB / 255).astype(np.float32), photometric="rgb")
    for path in list_images("."):
        torch.testing.assert_close(read_image(path), to_tensor(RGB), msg=str(path))


def test_a_photos_space_is_the_option_or_else_its_tag_or_else_the_default():
    write_frame("tagged.png", Frame(RGB, tags=Tags(colour=SRGB)))
    write_frame("plain.png", Frame(RGB))
    found = [read_photo(name, space, "linear")[1] for name in ("tagged.png", "plain.png") for space in (None, "linear")]
    assert found == ["srgb", "linear", "linear", "linear"]


def test_a_photo_of_12_bit_data_is_not_black():
    write_frame("a.png", Frame(RGB.astype(np.uint16) * 16))
    torch.testing.assert_close(read_photo("a.png", None, "srgb")[0], to_tensor(RGB), atol=0.005, rtol=0)


def test_exif_orientation_is_applied_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save("turned.png", exif=exif)
    write_frame("again.png", read_frame("turned.png"))
    assert np.array_equal(read_frame("again.png").pixels, np.rot90(RGB, -1))


def test_palette_bilevel_and_cmyk_images():
    palette = Image.fromarray(RGB).quantize(16)
    palette.save("palette.png")
    Image.fromarray(RGB[..., 0] > 127).save("bilevel.png")
    Image.new("RGB", (16, 16), (200, 60, 60)).convert("CMYK").save("cmyk.jpg")
    assert np.array_equal(read_frame("palette.png").pixels, palette.convert("RGB"))
    assert np.array_equal(read_image("bilevel.png")[1], RGB[..., 0] > 127)
    assert np.abs(read_frame("cmyk.jpg").pixels[8, 8] - np.array([200, 60, 60])).max() < 40  # through a profile


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".npy"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_truncated_file_is_refused(suffix, kept):
    path = Path(f"cut{suffix}")
    write_frame(path, Frame(np.tile(RGB, (8, 8, 1))))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.\w+ is cut short"):
        read_frame(path)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RGB.astype(np.float32), "scale them"),
        (RGB / 127.5 - 1, "scale them"),
        (RGB.astype(np.int64), "int64"),
        (np.full((4, 4, 3), np.nan), "NaN"),
        (RGB.transpose(2, 0, 1), "shape"),
    ],
)
def test_ambiguous_arrays_are_refused(array, message):
    np.save("odd.npy", array)
    with pytest.raises(InputError, match=message):
        read_image("odd.npy")


def test_an_oversized_image_is_refused_from_its_header():
    Image.fromarray(RGB).save("huge.png")
    content = bytearray(Path("huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 40_000, 40_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("huge.png").write_bytes(content)
    with pytest.raises(InputError, match="40000x40000"):
        read_frame("huge.png")


def test_listing_skips_system_files_and_sorts_naturally():
    for name in ("10.PNG", "2.jpg", "._2.jpg", ".DS_Store", "Thumbs.db", "sub/1.png", "__MACOSX/3.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert [path.as_posix() for path in list_images(".")] == ["2.jpg", "10.PNG", "sub/1.png"]


@given(st.floats(0, 500))
def test_the_srgb_curve_inverts(value):
    linear = torch.tensor(value, dtype=torch.float64)
    assert convert(convert(linear, "linear", "srgb"), "srgb", "linear").item() == pytest.approx(value, abs=1e-7)
    assert convert(torch.tensor(0.5), "srgb", "linear").item() == pytest.approx(0.21404, abs=1e-5)


class Files(torch.utils.data.Dataset):
    def __getitem__(self, name):
        return read_image(name)


def test_threads_and_forked_workers_read_after_the_parent_has():
    pixels, names = np.tile(RGB, (8, 8, 1)), ["a.png", "a.jpg", "a.tif", "a.webp", "a.avif"]
    for name in names:
        Image.fromarray(pixels).save(name)
    for name, pattern in (("bayer.dng", "RGGB"), ("linear.dng", None)):
        write_frame(name, Frame(pixels * np.uint16(257), encoding=Encoding(bayer=pattern)))
    names += ["bayer.dng", "linear.dng", Path(__file__).parent / "heic/deep.heic"]
    expected = [read_image(name) for name in names]
    workers = torch.utils.data.DataLoader(
        Files(), None, sampler=names, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    for images in (workers, ThreadPoolExecutor(3).map(read_image, names)):
        assert all(torch.equal(*both) for both in zip(images, expected, strict=True))
