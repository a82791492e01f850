import struct
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile

from udctoolbox import InputError
from udctoolbox.io.bayer import demosaic, mosaic
from udctoolbox.io.colour import SRGB_TO_XYZ
from udctoolbox.io.development import develop
from udctoolbox.io.images import read_frame, write_frame

Y, X = np.mgrid[:48, :64]
LIGHT = np.dstack([0.1 + X / 300, 0.2 + Y / 100, 0.4 - X / 400 - Y / 400])
NEUTRAL, BLACK, WHITE = (0.5, 1, 0.8), (250, 256, 260, 270), 4000
INSIDE = np.s_[2:-2, 2:-2]


def save_dng(path, light, pattern="RGGB", orientation=1, margin=0, opcodes=b""):
    """A phone's DNG, written without our code: a preview first, and the mosaic below it with a masked margin."""
    black = np.tile(np.reshape(BLACK, (2, 2)), (len(light) // 2, light.shape[1] // 2))
    colours = np.tile(np.reshape([*map("RGB".index, pattern)], (2, 2)), (len(light) // 2, light.shape[1] // 2))
    samples = (np.take_along_axis(light, colours[..., None], 2)[..., 0] * (WHITE - black) + black).round()
    from_xyz = np.diag(NEUTRAL) @ np.linalg.inv(SRGB_TO_XYZ)
    matrix, neutral = (
        [n for v in np.ravel(values) for n in (round(1e4 * v), 10_000)] for values in (from_xyz, NEUTRAL)
    )
    first = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, orientation), (50708, "s", 0, "Test")]
    first += [(50721, "2i", 9, matrix), (50728, "2I", 3, neutral), (50778, "H", 1, 21)]
    own = [(33421, "H", 2, (2, 2)), (33422, "B", 4, [*map("RGB".index, pattern)]), (50717, "I", 1, WHITE)]
    own += [(50713, "H", 2, (2, 2)), (50714, "I", 4, BLACK)]
    own += [(50829, "I", 4, (margin, margin, margin + len(light), margin + light.shape[1]))]
    own += [(51009, 7, len(opcodes), opcodes)] * bool(opcodes)
    with tifffile.TiffWriter(path) as writer:
        writer.write(np.zeros((6, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=first, metadata=None)
        writer.write(np.pad(samples, margin).astype(np.uint16), photometric="cfa", extratags=own, metadata=None)
    return samples


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_demosaicing_keeps_the_samples_and_is_exact_on_ramps(pattern):
    samples = np.random.default_rng(0).random((9, 7), np.float32)
    assert np.allclose(mosaic(demosaic(samples, pattern, NEUTRAL), pattern), samples)
    assert np.allclose(demosaic(mosaic(LIGHT, pattern), pattern, NEUTRAL)[INSIDE], LIGHT[INSIDE], atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_levels_margins_pattern_and_orientation_are_read_and_written(orientation):
    pattern = ["RGGB", "BGGR", "GRBG", "GBRG"][orientation % 4]
    samples = save_dng("a.dng", LIGHT, pattern, orientation, margin=4)
    frame = read_frame("a.dng")
    assert frame.geometry.exif() == orientation and frame.encoding.curve == "linear"
    assert np.abs(frame.on_sensor().pixels / 65535 - LIGHT)[INSIDE].max() < 1e-3

    write_frame("b.dng", frame)
    assert np.array_equal(rawpy.imread("b.dng").raw_image_visible, samples)
    assert np.array_equal(develop(read_frame("b.dng")).pixels, develop(frame).pixels)


def test_development_gives_the_scenes_srgb_and_keeps_clipped_lights_white():
    for scene, expected in (((0.2140, 0.0509, 0.5225), (0.5, 0.25, 0.75)), ((9, 9, 9), (1, 1, 1))):
        save_dng("a.dng", (np.ones_like(LIGHT) * scene * NEUTRAL).clip(max=1))
        developed = develop(read_frame("a.dng"))
        assert developed.encoding.curve == "srgb" and np.allclose(developed.pixels / 65535, expected, atol=3e-3)


def test_a_phones_lens_shading_is_undone_in_development_only_and_stays_in_a_dng():
    opcodes, corners = struct.pack(">I", 4), dict(R=2.0, G=1.5, B=1.2)
    for site, letter in enumerate("GBRG"):
        body = struct.pack(">10I4dI", site // 2, site % 2, 48, 64, 0, 1, 2, 2, 2, 2, 1, 1, 0, 0, 1)
        body += struct.pack(">4f", 1, corners[letter], 1, corners[letter])
        opcodes += struct.pack(">4I", 9, 0x01030000, 1, len(body)) + body
    shaded = 0.214 * np.array(NEUTRAL) / np.array([*corners.values()]) ** ((X[..., None] + 0.5) / 64)
    save_dng("a.dng", shaded, "GBRG", orientation=6, opcodes=opcodes)
    write_frame("b.dng", read_frame("a.dng"))
    for frame in map(read_frame, ("a.dng", "b.dng")):
        assert np.abs(frame.on_sensor().pixels / 65535 - shaded)[INSIDE].max() < 1e-3
        assert np.abs(develop(frame).pixels / 65535 - 0.5)[INSIDE].max() < 2e-3


def test_a_linear_dng_is_read_and_written():
    save_dng("a.dng", LIGHT)
    frame = read_frame("a.dng")
    write_frame("b.dng", type(frame)(frame.pixels, raw=frame.raw))
    again = read_frame("b.dng")
    assert again.encoding.bayer is None and np.abs(again.pixels.astype(int) - frame.pixels).max() <= 1


def test_a_dng_is_never_taken_for_its_preview():
    save_dng("named.tif", LIGHT)
    assert read_frame("named.tif").pixels.shape == LIGHT.shape
    content = Path("named.tif").read_bytes()
    for end in np.random.default_rng(0).integers(len(content), size=20):
        Path("cut.dng").write_bytes(content[:end])
        with pytest.raises(InputError, match=r"cut\.dng .*(damaged|cut short)"):
            read_frame("cut.dng")


def test_a_real_dng_develops_as_libraw_does(samples):
    path = samples.parent / "more-data/raw/colorchart.dng"
    options = dict(use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0, gamma=(2.4, 12.92), output_bps=16)
    ours, theirs = develop(read_frame(path)).pixels, rawpy.imread(str(path)).postprocess(**options)
    blocks = [image[:1152, :1728].reshape(36, 32, 54, 32, 3).mean((1, 3)) / 257 for image in (ours, theirs)]
    assert np.abs(blocks[0] - blocks[1]).mean() < 1
