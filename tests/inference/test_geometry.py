import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera import outpainting
from udctoolbox.camera.deblocking import deblock
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.degradations.compression import JPEG, standard_tables
from udctoolbox.inference.geometry import describe_view, restore_view
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.frame import Compression
from udctoolbox.io.geometry import Geometry
from udctoolbox.layers.grids import window
from udctoolbox.restorers.wiener import Wiener

QUALITY_85 = Compression(*map(tuple, standard_tables(85).flatten(1).tolist()), (2, 2))


def hazy_camera(size=(96, 128), variance=1e-7, levels=0, **options):
    """A tinted core under more haze than it has light, and shading that differs from left to right."""
    optics, noise = FittedOptics(frame_size=size, radius=4, degree=0, cell=2, **options), FittedNoise(levels=levels)
    optics.core *= torch.tensor([0.2, 0.2, 0.12])[:, None, None]
    optics.haze_profile.fill_(-1.7)
    optics.shading += torch.linspace(-0.3, 0.3, optics.shading.shape[2])
    noise.curve.fill_(variance)
    return Camera(stages=dict(optics=optics, noise=noise)).eval()


def psnr(image, reference):
    return float(-10 * (image - reference).square().mean().log10())


def test_the_calibrated_geometry_changes_nothing():
    model, frames = Wiener(camera=hazy_camera()), torch.rand(2, 3, 96, 128)
    assert torch.equal(restore_view(model, frames, Runtime()), Runtime()(model, frames))
    assert describe_view(model, (96, 128)) is None


@pytest.mark.parametrize("scale", [0.5, 0.75, 2])
def test_a_scaled_frame_is_the_whole_sensor(scale):
    camera = hazy_camera()
    clean = F.interpolate(dead_leaves(24, 32, 1)[None], scale_factor=4, mode="bilinear")
    model, view = Wiener(camera=camera), camera.view(Geometry(scale=scale))
    frames = view(clean)
    assert psnr(restore_view(model, frames, Runtime()), view.cut(clean)) > 38
    assert "whole 128x96 sensor" in describe_view(model, tuple(frames.shape[2:]))


def test_a_crops_outside_light_is_estimated_better_than_by_mirroring():
    camera, part = hazy_camera(), (64, 0, 64, 48)
    model, view = Wiener(camera=camera), camera.view(Geometry(window=part))
    clean = torch.stack([dead_leaves(96, 128, seed) for seed in range(6)]) * torch.linspace(1, 0.1, 128)
    crops = view(clean)
    mirrored = view.cut(Runtime()(model, window(crops, 0, -64, 96, 128)))
    assert psnr(restore_view(model, crops, Runtime(), part), view.cut(clean)) > psnr(mirrored, view.cut(clean)) + 3


@settings(max_examples=12)
@given(st.data(), st.sampled_from([0, 90, 180, 270]), st.booleans())
def test_any_window_is_completed_around_itself(data, turn, mirror):
    left, top = data.draw(st.integers(0, 49)), data.draw(st.integers(0, 36))
    part = (left, top, data.draw(st.integers(1, 50 - left)), data.draw(st.integers(1, 37 - top)))
    view = hazy_camera((37, 50)).view(Geometry(turn, mirror, part))
    frames = view(torch.full((2, 3, 37, 50), 0.5))
    whole = view.complete(frames)
    assert torch.equal(view.cut(whole), frames)
    assert_close(whole, view.camera(torch.full_like(whole, 0.5)), atol=0.08, rtol=0)


def test_a_window_is_prepared_once(monkeypatch):
    built, build = [], outpainting._kriging
    monkeypatch.setattr(outpainting, "_kriging", lambda *arguments: built.append(1) or build(*arguments))
    model = Wiener(camera=hazy_camera((37, 50)))
    for _ in range(2):
        restore_view(model, torch.rand(1, 3, 20, 30), Runtime(), (4, 6, 30, 20))
    assert built == [1]


@pytest.mark.parametrize(
    ("size", "part", "message"),
    [
        ((128, 96), None, "128x96.*turned by 90.*--turn.*--mirror.*--window"),
        ((64, 64), None, "128x96.*--turn.*--mirror.*--window"),
        ((36, 64), None, r"--window 0 12 128 72\.$"),
        ((64, 36), None, r"for a crop\.$"),
        ((20, 20), (0, 0, 40, 20), "the window is 40x20"),
        ((20, 40), (100, 0, 40, 20), "reaches beyond"),
    ],
)
def test_an_ambiguous_size_is_refused(size, part, message):
    with pytest.raises(InputError, match=message):
        restore_view(Wiener(camera=hazy_camera()), torch.rand(1, 3, *size), Runtime(), part)


def test_jpeg_is_allowed_for_with_or_without_its_tables():
    camera, clean = hazy_camera((195, 261), 2e-5, 255), dead_leaves(195, 261, 2)[None]
    model, frames = Wiener(camera=camera), camera(clean)
    assert deblock(camera, frames) is frames
    frames = JPEG(quality=85)(frames)
    told, detected = (psnr(restore_view(model, frames, Runtime(), None, c), clean) for c in (QUALITY_85, None))
    assert told > psnr(Runtime()(model, frames), clean) + 0.2 and detected == pytest.approx(told, abs=0.1)


@pytest.mark.parametrize("binned", [True, False])
def test_a_known_hot_pixel_leaves_no_dot(binned):
    camera, clean = hazy_camera(defects=1), torch.full((1, 3, 96, 128), 0.4)
    camera.optics.defects[0] = torch.tensor([41, 60, 0.3, 0, 0])
    frames = camera.view(Geometry(scale=0.5))(clean) if binned else JPEG(quality=85)(camera(clean))
    restored = restore_view(Wiener(camera=camera), frames, Runtime(), None, None if binned else QUALITY_85)
    assert (restored - 0.4).abs().max() < (0.02 if binned else 0.15)  # left smeared: 0.09 and 0.4


def test_a_camera_stores_its_compression():
    camera, clean = hazy_camera(variance=0, levels=255), dead_leaves(96, 128, 3)[None]
    loaded = udctoolbox.load(udctoolbox.save(Wiener(camera=camera.compressing(QUALITY_85)), "model.safetensors")).camera
    assert_close(loaded(clean), JPEG(quality=85)(camera(clean)))
    assert list(loaded.compressing(None).stages) == ["optics", "noise"]


@pytest.mark.parametrize("options", [dict(channels=1), dict(channels=4), dict(space="srgb", offset=(2, -2))])
def test_any_camera_takes_a_binned_and_compressed_crop(options):
    optics = FittedOptics(frame_size=(40, 60), radius=4, degree=0, cell=2, **options)
    model = Wiener(camera=Camera(stages=dict(optics=optics, noise=FittedNoise(channels=optics.channels))))
    frames = torch.full((2, optics.channels, 9, 15), 0.4)
    with torch.inference_mode():
        assert_close(restore_view(model, frames, Runtime(), (7, 3, 30, 18), QUALITY_85), frames, atol=5e-3, rtol=0)
