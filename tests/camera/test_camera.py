import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from udctoolbox import InputError
from udctoolbox.calibration.noise import fit_noise
from udctoolbox.camera.inverse import dehaze
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.layers.grids import Tiling, window


@given(st.integers(1, 150), st.integers(1, 150))
def test_tiles_join_into_the_frame(height, width):
    image = torch.rand(2, 3, height, width)
    assert_close(Tiling((height, width), 8).apply(image, lambda spectra, _: spectra), image)


def test_a_window_mirrors_as_often_as_it_takes():
    assert window(torch.arange(3)[None], 0, -4, 1, 11)[0].tolist() == [2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0]


def test_the_core_is_a_convolution():
    optics, image = FittedOptics(frame_size=(90, 131), radius=8, degree=0), torch.rand(1, 3, 90, 131)
    optics.core = torch.randn_like(optics.core) / 17
    expected = F.conv2d(image, optics.core[0, :, None].flip(2, 3), groups=3)
    assert_close(optics.blur(image)[..., 8:-8, 8:-8], expected)


def test_the_linear_part_has_an_adjoint_and_is_the_prediction_less_black():
    optics = FittedOptics(frame_size=(50, 70), radius=8, degree=2, cell=2, offset=(2, -4))
    for name in ("core", "shading", "haze_pattern", "orders", "stripes", "black", "stray"):
        getattr(optics, name).normal_(0, 0.02)
    optics.haze_profile.fill_(-2)
    x, other, y = 0.9 * torch.rand(3, 1, 3, 50, 70)
    (adjoint,) = torch.autograd.grad(optics.linear(other.requires_grad_()), other, y)
    assert_close((optics.linear(x) * y).sum(), (x * adjoint).sum(), rtol=1e-4, atol=1e-3)
    assert_close(optics.predict(x), optics.linear(x) + optics.black_level())


def test_smaller_scenes_are_simulated_and_larger_ones_refused():
    optics, scene = FittedOptics(frame_size=(40, 60), radius=4), torch.rand(1, 3, 21, 33)
    assert_close(optics(scene), scene)
    with pytest.raises(InputError, match="60x40"):
        optics(torch.rand(1, 3, 41, 60))


def demosaiced_noise(signal):
    """Shot and read noise and hot pixels on an RGGB mosaic, interpolated bilinearly."""
    sites = torch.tensor([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]]).repeat(1, 160, 160)
    raw = (2e-5 + 4e-4 * signal).sqrt() * torch.randn_like(signal) + 0.3 * (torch.rand_like(signal) < 5e-4)
    full, cross = torch.tensor([[[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1, 0], [1, 4, 1], [0, 1, 0]]]) / 4
    return F.conv2d(raw * sites, torch.stack([full, cross, full])[:, None], padding=1, groups=3)


def test_fitted_noise_is_like_the_sensors():
    signal = torch.stack([dead_leaves(320, 320, seed) for seed in range(3)]) * 0.5 + 0.05
    sensor = fit_noise(signal + demosaiced_noise(signal), signal, 1.0)
    sensor.jitter = 0
    for level in (0.08, 0.3):
        flat = torch.full((4, 3, 320, 320), level)
        real, simulated = demosaiced_noise(flat), sensor(flat) - flat
        assert 0.6 < (simulated > 0.2).sum() / (real > 0.2).sum() < 1.5
        real, simulated = (noise.clamp(max=0.05) for noise in (real, simulated))
        by_phase = (F.pixel_unshuffle(noise, 2).std((0, 2, 3)) for noise in (simulated, real))
        assert_close(*by_phase, rtol=0.1, atol=0)
        for dim in (2, 3):
            correlation = ((noise * noise.roll(1, dim)).mean() / noise.var() for noise in (simulated, real))
            assert_close(*correlation, rtol=0, atol=0.05)


def test_derived_parts_are_reused_until_a_buffer_changes():
    optics, scene = FittedOptics(frame_size=(40, 60), radius=4), torch.rand(1, 3, 40, 60)
    with torch.inference_mode():
        before = optics.predict(scene)
    assert optics.haze() is optics.haze() is not copy.deepcopy(optics).haze()
    optics.linear(scene.clone().requires_grad_()).sum().backward()
    optics.core.data *= 2
    assert_close(optics.predict(scene), 2 * before)


@given(st.floats(0.8, 3), st.floats(-0.5, 0.9))
def test_the_tone_curve_rises_and_inverts_beyond_black_and_white(gamma, shoulder):
    optics = FittedOptics(frame_size=(8, 8), radius=1, space="srgb", tone=(gamma, shoulder))
    stored = torch.linspace(-0.5, 4.5, 101, dtype=torch.float64)
    light = optics.to_light(stored)
    assert (light.diff() > 0).all() and light[[10, 30]].tolist() == pytest.approx([0, 1], abs=1e-9)
    assert_close(optics.from_light(light), stored)


def test_a_scene_with_its_margin_is_the_true_light():
    optics = FittedOptics(frame_size=(41, 63), radius=4, degree=0, cell=2, space="srgb")
    optics.haze_profile.fill_(-2)
    optics.outside.normal_()
    scene, margin = 0.9 * torch.rand(1, 3, 41, 63), optics.margin
    whole = optics.extend(scene)
    assert_close(optics.predict(whole), optics.predict(scene), rtol=0, atol=0.02)
    optics.highlights.fill_(5)
    lamps = torch.zeros_like(whole)
    lamps[..., margin - 3, 30] = lamps[..., 30, 30] = 100
    once, twice = (optics.to_light(optics.predict(optics.from_light(n * lamps))) for n in (1, 2))
    assert_close(twice, 2 * once, rtol=1e-3, atol=1e-4)
    assert once[0, 0, 0, 30 - margin] > 2 * once[0, 0, 0, 50 - margin]


def camera_with_every_term():
    options = dict(space="srgb", tone=(2.0, 0.2), fades_core=True, defects=1, overlap=8)
    optics = FittedOptics(frame_size=(48, 64), radius=4, degree=0, cell=2, **options)
    optics.haze_profile.fill_(-2)
    optics.outside.fill_(-1)
    optics.defects[0] = torch.tensor([20, 30, 0, 0.5, 0])
    return optics


def test_dehazing_undoes_defects_and_dark_surroundings():
    optics, scene = camera_with_every_term(), torch.full((1, 3, 48, 64), 0.5)
    light = optics.to_light(optics.predict(scene))
    assert light[0, 1, 20, 30] - light[0, 0, 20, 30] == pytest.approx(0.5)
    assert_close(dehaze(optics, light), optics.to_light(scene), rtol=0, atol=0.01)


@pytest.mark.slow
def test_every_term_exports_to_onnx(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")

    class Dehaze(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.optics = camera_with_every_term()

        def forward(self, frame):
            return self.optics.from_light(dehaze(self.optics, self.optics.to_light(frame)))

    model, frame = Dehaze().eval(), 0.3 + 0.5 * torch.rand(1, 3, 48, 64)
    torch.onnx.export(model, (frame,), "dehaze.onnx", external_data=False, verbose=False)
    (output,) = onnxruntime.InferenceSession("dehaze.onnx").run(None, {"frame": frame.numpy()})
    assert_close(torch.from_numpy(output), model(frame), rtol=0, atol=1e-4)
