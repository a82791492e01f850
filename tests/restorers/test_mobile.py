import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.fft import irfft2, rfft2
from torch.testing import assert_close

import udctoolbox
from udctoolbox.camera.cell_inverse import CELL, cell_inverse
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.config import load_config
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.inference.runtime import Runtime
from udctoolbox.layers.blocks import block_means, depth_to_space, interpolated, with_detail
from udctoolbox.layers.cosine import CosineFilter
from udctoolbox.layers.grids import enlarge, shrink, window
from udctoolbox.restorers.mobile import MobileGuided

sides = st.integers(1, 13)


def hazy_camera(size=(128, 160), **options):
    optics, noise = FittedOptics(frame_size=size, radius=4, degree=0, **options), FittedNoise(levels=0)
    optics.core *= 0.4
    optics.haze_profile.copy_(torch.linspace(-1.5, -4, optics.haze_profile.shape[1]))
    optics.haze_shading.copy_(torch.linspace(-0.2, 0.2, optics.haze_shading.shape[2]))
    optics.black.fill_(0.01)
    return Camera(stages=dict(optics=optics, noise=noise))


def lively(camera):
    model = MobileGuided(camera=camera, widths=(8, 8), overview_widths=(8, 8)).eval()
    for weight in (model.head.weight, model.overview_head.weight, model.knots):
        weight.data.normal_(0, 0.1)
    return model.requires_grad_(False)


def psnr(image, reference):
    return float(-10 * (image.clamp(0, 1) - reference.clamp(0, 1)).square().mean().log10())


@given(sides, sides)
def test_a_cosine_filter_is_a_convolution_of_the_mirrored_image(height, width):
    image, transfer = torch.rand(2, 3, height, width), rfft2(torch.randn(3, 2 * height, 2 * width) / height)
    expected = irfft2(rfft2(window(image, 0, 0, 2 * height, 2 * width)) * transfer, (2 * height, 2 * width))
    assert_close(CosineFilter(transfer)(image), expected[..., :height, :width], atol=1e-4, rtol=0)


@given(sides, sides, st.sampled_from([2, 4]))
def test_the_fast_block_operators_equal_pytorchs(height, width, side):
    image = torch.rand(2, 3, height, width)
    assert_close(block_means(image, side), shrink(image, side))
    assert_close(interpolated(image, side), enlarge(image, side, (side * height, side * width)))
    detail = torch.rand(2, 3 * side**2, height, width)
    assert_close(with_detail(image, detail, side), interpolated(image, side) + depth_to_space(detail, side))
    grey = torch.rand(2, side**2, height, width)
    assert_close(depth_to_space(grey, side), F.pixel_shuffle(grey, side))


@pytest.mark.parametrize(
    "options", [{}, dict(cell=2), dict(cell=8), dict(tone=(2.2, 0.3)), dict(space="srgb"), dict(offset=(3, -6))]
)
def test_untrained_it_removes_the_haze(options):
    camera, scene = hazy_camera((126, 165), **options), 0.1 + 0.6 * dead_leaves(126, 165, 0)[None]
    frame = camera.optics.predict(scene)
    restored, target = udctoolbox.restore(MobileGuided(camera=camera), frame), enlarge(shrink(scene, 4), 4, (126, 165))
    assert psnr(restored[..., 8:-8, 8:-8], target[..., 8:-8, 8:-8]) > max(32, psnr(frame, scene) + 8)


def test_a_clipped_lamps_flare_is_removed():
    camera, scene = hazy_camera((256, 256)), 0.1 + 0.1 * dead_leaves(256, 256, 0)[None]
    scene[..., 120:136, 120:136] = 30
    inverse, target = cell_inverse(camera), shrink(scene, CELL)
    cells = shrink(camera.optics.predict(scene).clamp(0, 1), CELL)
    unaware = 2 * inverse(cells / 2 + camera.optics.black[0] / 2)[0]  # halved, nothing looks clipped
    assert (
        psnr(inverse(cells)[0][..., :26, :], target[..., :26, :]) > psnr(unaware[..., :26, :], target[..., :26, :]) + 6
    )


@pytest.mark.parametrize("options", [{}, dict(tone=(2.2, 0.3))])
def test_crops_parts_and_whole_frames_agree(options):
    model, frame = lively(hazy_camera(**options)), dead_leaves(128, 160, 1)[None]
    frame[..., 8:24, 120:140] = 1
    whole, prepared = model.restore(frame), model.prepare(frame)
    assert_close(model(prepared), whole, atol=1e-4, rtol=0)
    crop = model(prepared[..., :96, 32:], shrink(prepared, model.overview_cell))
    assert_close(crop[..., :32, 64:], whole[..., :32, 96:], atol=1e-4, rtol=0)
    part = Runtime()(model, frame, (35, 0, 125, 93))
    assert part.shape[2:] == (93, 125)
    assert_close(part[..., :32, 61:], whole[..., :32, 96:].clamp(0, 1), atol=1e-4, rtol=0)


def test_nothing_waits_for_a_device(monkeypatch):
    """Meta tensors have no values, so this fails on whatever a CUDA graph could not record."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    model = MobileGuided(camera=hazy_camera()).to("meta")
    prepared = model.prepare(torch.empty(2, 3, 128, 160, device="meta"))
    model(prepared[..., :32, :32], shrink(prepared, model.overview_cell)).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize("config", ["distill_lite", "distill_phone_guided"])
def test_the_students_are_small(config):
    model = MobileGuided(camera=hazy_camera(), widths=load_config(config)["model"]["widths"])
    assert sum(weight.numel() for weight in model.parameters()) <= 300_000
