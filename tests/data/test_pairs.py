from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from udctoolbox import InputError
from udctoolbox.data.cache import cache_pairs
from udctoolbox.data.lazy import LazyImage, folder_images
from udctoolbox.data.pairs import declared_space, match
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.io.tags import SRGB, Tags

RGB = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
LINEAR = Tags(colour={b"gAMA": (100_000).to_bytes(4)})


def save(path, pixels, orientation=1):
    Path(path).parent.mkdir(exist_ok=True)
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, exif=exif)


def read(**options):
    return match(folder_images(Path("LQ")), folder_images(Path("HQ")), "LQ", **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_halves_masks_and_outputs_lie_as_the_degraded_half_did_on_the_sensor(orientation):
    upright = Geometry.of_exif(orientation).from_sensor(RGB)
    for name in "ab":
        save(f"LQ/{name}.png", RGB // 2, orientation)
    save("HQ/a.png", RGB, orientation)
    save("HQ/b.png", upright)
    pairs = read(masks={"a": LazyImage.of_array("mask", upright[..., :1] > 99)})
    for pair in pairs:
        degraded, clean = pair.pixels()
        assert np.array_equal(degraded, RGB // 2) and np.array_equal(clean, RGB)
        assert np.array_equal(pair.read_output(LazyImage.of_file(Path("HQ/b.png"))), RGB)
    masked, whole = cache_pairs(pairs, Path("cache"))
    assert np.array_equal(np.load(masked.mask), RGB[..., 0] > 99) and whole.mask is None
    assert np.array_equal(masked.pair(1).valid(), RGB[..., 0] > 99)


def test_shots_from_one_tripod_may_be_tagged_differently():
    save("LQ/a.png", RGB // 2, 6)
    save("HQ/a.png", RGB, 1)
    assert np.array_equal(read()[0].pixels()[1], RGB)


def test_the_clean_half_is_brought_to_the_space_that_the_degraded_one_declares():
    write_frame("LQ/a.png", Frame(RGB))
    write_frame("HQ/a.png", Frame(np.full_like(RGB, 128), tags=Tags(colour=SRGB)))
    assert declared_space(read()) is None
    write_frame("LQ/a.png", Frame(RGB, tags=LINEAR))
    assert declared_space(read()) == "linear" and np.allclose(read()[0].tensors()[1], 0.2159, atol=1e-4)
    for half in ("LQ", "HQ"):
        write_frame(f"{half}/b.png", Frame(RGB, tags=Tags(colour=SRGB)))
    with pytest.raises(InputError, match=r"a\.png is declared linear, but .*b\.png sRGB"):
        declared_space(read())


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_the_clean_halves_tell_the_depth_of_16_bit_files(bits, capsys):
    for name, exposure in (("bright", 1), ("dark", 0.1)):
        for half, gain in (("LQ", 0.1), ("HQ", 1)):
            stored = (exposure * gain * RGB / 255 * (2**bits - 1)).round().astype(np.uint16)
            write_frame(f"{half}/{name}.png", Frame(stored))
    for pair, exposure in zip(read(), (1, 0.1), strict=True):
        degraded, clean = pair.pixels()
        assert np.allclose(degraded / 65535, exposure * RGB / 2550, atol=1e-3)
        assert np.allclose(clean / 65535, exposure * RGB / 255, atol=1e-3)
        assert np.array_equal(pair.read_output(LazyImage.of_file(pair.clean.file)), clean)
    assert capsys.readouterr().err.count(f"{bits}-bit data") == (bits < 16)


def test_raw_pairs_are_linear_and_never_scored_against_developed_outputs():
    dark = Frame(RGB.astype(np.uint16), encoding=Encoding(bayer="RGGB"))
    for half in ("LQ", "HQ"):
        write_frame(f"{half}/a.dng", dark)
    write_frame("developed.png", Frame(RGB, tags=Tags(colour=SRGB)))
    (pair,) = read()
    assert declared_space([pair]) == "linear" and np.array_equal(pair.pixels()[0], read_frame("LQ/a.dng").pixels)
    with pytest.raises(InputError, match="--dng"):
        pair.read_output(LazyImage.of_file(Path("developed.png")))


def test_files_that_are_not_read_are_named(capsys):
    for name in ("LQ/a.jpg", "LQ/a.webp", "LQ/b.gif", "HQ/a.bmp"):
        save(name, RGB)
    assert [pair.degraded.file.name for pair in read()] == ["a.jpg"]
    said = capsys.readouterr().err
    assert "a.webp" in said and "b.gif" in said


def test_the_cache_tells_grey_from_rgb():
    for half in ("LQ", "HQ"):
        save(f"{half}/a.png", RGB[..., 0])
    for grey, channels in ((False, 3), (True, 1)):
        (cached,) = cache_pairs([replace(read()[0], grey=grey)], Path("cache"))
        assert cached.shape[2] == cached.pair(1).pixels()[0].shape[2] == channels
