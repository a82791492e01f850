from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import udctoolbox
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.io.tags import SRGB, Tags
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wiener import Wiener

RNG = np.random.default_rng(0)
RGB = RNG.integers(256, size=(24, 32, 3), dtype=np.uint8)


class Spy(Restorer):
    """Multiplies by a gain, and keeps what it is given."""

    def __init__(self, gain=1.0, channels=3):
        super().__init__()
        self.gain, self.channels, self.seen = gain, channels, []
        self.eval()

    def forward(self, prepared):
        self.seen.append(prepared[0].permute(1, 2, 0).numpy().copy())
        return self.gain * prepared


def restored(model, path, **options):
    done = udctoolbox.restore_files(model, path, "out", overwrite=True, **options)
    assert not done.failed
    return read_frame(done.written[0])


def save(path, pixels, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_frame_is_restored_as_the_sensor_saw_it(model_file, orientation):
    model, geometry = udctoolbox.load(model_file), Geometry.of_exif(orientation)
    expected, options = (
        geometry.from_sensor(udctoolbox.restore(model, RGB)),
        dict(turn=geometry.turn, mirror=geometry.mirror),
    )
    save("tagged.png", RGB, orientation)
    save("untagged.png", turned := geometry.from_sensor(RGB), 1)
    save("both.png", turned, 7)
    assert np.array_equal(restored(model, "tagged.png").pixels, expected)
    assert np.array_equal(restored(model, "untagged.png", **options).pixels, expected)
    assert np.array_equal(restored(model, "both.png", **options).pixels, Geometry.of_exif(7).from_sensor(expected))
    assert np.array_equal(udctoolbox.restore(model, turned, **options), expected)
    tensor = udctoolbox.restore(model, torch.tensor(turned / 255).permute(2, 0, 1), **options)
    assert np.abs(255 * tensor.permute(1, 2, 0).numpy() - expected).max() < 0.51


def test_a_declared_space_is_believed_unless_it_is_overridden():
    grey, model = np.full((8, 8, 3), 128, np.uint8), Spy()
    write_frame("srgb.png", Frame(grey, tags=Tags(colour=SRGB)))
    write_frame("gamma.png", Frame(grey, tags=Tags(colour={b"gAMA": (55_556).to_bytes(4)})))
    for name, options, light in (
        ("srgb", {}, 0.2159),
        ("gamma", {}, 0.2892),
        ("srgb", dict(input_space="linear"), 0.502),
    ):
        result = restored(model, f"{name}.png", **options)
        assert model.seen[-1].mean() == pytest.approx(light, abs=1e-4)
        assert np.array_equal(result.pixels, grey) and result.tags == read_frame(f"{name}.png").tags
    (info := PngInfo()).add(b"cICP", bytes([9, 16, 0, 1]))
    Image.fromarray(grey).save("hdr.png", pnginfo=info)
    assert "PQ" in udctoolbox.restore_files(model, "hdr.png", "out").failed[Path("hdr.png")]


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("gain", [1.0, 6.0])
def test_the_depth_of_16_bit_files_is_told_from_a_dark_display(bits, gain, capsys):
    light, model = RNG.random((24, 32, 3)) / gain, Spy(gain)
    cv2.imwrite("a.png", (light[..., ::-1] * (2**bits - 1)).round().astype(np.uint16))
    result = restored(model, "a.png")
    assert np.allclose(model.seen[-1], light, atol=1e-3) and (f"{bits}-bit" in capsys.readouterr().err) == (bits < 16)
    assert np.allclose(result.pixels / (2**bits - 1), gain * light, atol=4e-3)
    restored(model, "a.png", bits=16)
    assert np.allclose(model.seen[-1], light * (2**bits - 1) / 65535, atol=1e-3)


def test_a_dark_picture_among_bright_ones_is_only_dark():
    deep, model = RNG.integers(65536, size=(8, 8, 3), dtype=np.uint16), Spy()
    write_frame("in/bright.png", Frame(deep))
    write_frame("in/dark.png", Frame(deep // 20))
    udctoolbox.restore_files(model, "in", "out")
    assert model.seen[-1].max() < 0.051


def test_a_folders_formats_are_all_restored_and_its_other_files_named(udctool, identity_file):
    Path("in").mkdir()
    for name in ("a.jpg", "a.webp", "b.avif", "c.bmp", "d.gif"):
        Image.fromarray(RGB).save(f"in/{name}")
    Path("in/e.heic").write_bytes((Path(__file__).parents[1] / "io/heic/deep.heic").read_bytes())
    code, _, said = udctool("restore", identity_file, "in", "-o", "out")
    assert code == 0 and "d.gif" in said
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "a.webp.png", "b.png", "c.png", "e.png"]


def test_four_planes_are_never_rgb_and_alpha():
    planes = (RGB[..., :1] * [50, 100, 100, 60] + RNG.integers(999, size=(24, 32, 4))).astype(np.uint16)
    tifffile.imwrite("a.tif", planes, photometric="rgb")
    np.save("b.npy", planes)
    for name in ("a.tif", "b.npy"):
        assert np.array_equal(restored(Spy(2.0, channels=4), name).pixels, 2 * planes)
        assert "four planes" in udctoolbox.restore_files(Spy(), name, "out").failed[Path(name)]


def test_a_raw_file_is_restored_in_linear_light_and_then_developed_or_kept():
    raw = Frame(np.full((32, 48, 3), 7012, np.uint16), encoding=Encoding(bayer="GRBG", black=(64,) * 4, white=16383))
    write_frame("a.dng", replace(raw, geometry=Geometry(90)))
    developed = restored(model := Spy(2.0), "a.dng")
    assert model.seen[-1].shape == (48, 32, 3) and np.allclose(model.seen[-1], 0.107, atol=1e-4)
    assert developed.pixels.shape == (32, 48, 3) and np.allclose(developed.pixels / 65535, 0.5, atol=1e-3)
    assert restored(model, "a.dng", dng=True).geometry.turn == 90
    assert np.allclose(rawpy.imread("out/a.dng").raw_image, 64 + 0.214 * (16383 - 64), atol=1)
    model.info.input_space = "srgb"
    restored(model, "a.dng")
    assert np.allclose(model.seen[-1], 0.3607, atol=1e-3)


def test_a_cameras_model_takes_binned_and_cropped_files_and_says_what_it_assumes(udctool):
    udctoolbox.save(model := Wiener(**Wiener.example), "wiener.safetensors")
    rows, columns = model.frame_size
    whole = np.full((rows, columns, 3), 100, np.uint8)
    save("half.png", whole[::2, ::2], 1)
    save("crop.png", Geometry(90).from_sensor(whole[:30, :16]), 1)
    code, _, said = udctool("restore", "wiener.safetensors", "half.png", "crop.png", "-o", "out")
    assert code == 2 and "binned" in said and "--window" in said.partition("crop.png")[2]
    assert (
        udctool("restore", "wiener.safetensors", "crop.png", "-o", "out", "--turn", 90, "--window", 4, 2, 16, 30).code
        == 0
    )
    assert read_frame("out/crop.png").pixels.shape == (16, 30, 3)
    assert udctoolbox.restore(model, whole[:30, :16], window=(4, 2, 16, 30)).shape == (30, 16, 3)


@pytest.mark.slow
def test_a_frame_from_another_camera_is_named(udctool):
    for display in ("poled", "toled"):
        udctoolbox.synthesize(f"camera-{display}", output=display, count=1)
        Path(f"{display}/LQ/00000.png").rename(f"{display}.png")
    code, _, said = udctool("restore", "lite-poled", "poled.png", "toled.png", "-o", "out")
    assert code == 0 and "toled.png does not seem" in said and "poled.png does not seem" not in said
