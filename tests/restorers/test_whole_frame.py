import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import udctoolbox
from udctoolbox.camera.doubt import doubt
from udctoolbox.camera.highlights import hidden_light, invert_with_lamps
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics, clipping
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.lighting import surroundings
from udctoolbox.generators.simulation import Simulation
from udctoolbox.layers.grids import shrink
from udctoolbox.restorers import whole_frame
from udctoolbox.restorers.inverted import Inverted
from udctoolbox.restorers.whole_frame import WholeFrameGuided
from udctoolbox.training.task import Batch
from udctoolbox.training.tasks.whole_frame import WholeFrame


def flaring_camera(size=(128, 160)):
    """A sharp core with half of the light, in a haze that falls off with the distance."""
    optics, noise = FittedOptics(frame_size=size, radius=4, degree=0, cell=2), FittedNoise(levels=0)
    optics.core *= 0.5
    optics.haze_profile.copy_(torch.linspace(-1.5, -4, optics.haze_profile.shape[1]))
    noise.curve.fill_(1e-9)
    return Camera(stages=dict(optics=optics, noise=noise))


def lively(camera):
    model = WholeFrameGuided(camera=camera, widths=(8, 8), depths=(1, 1), overview_widths=(8, 8)).eval()
    for head in (model.head, model.overview.head):
        head.weight.data.normal_(0, 0.1)
    return model.requires_grad_(False)


def psnr(image, reference):
    return float(-10 * (image.clamp(0, 1) - reference.clamp(0, 1)).square().mean().log10())


@given(st.integers(0, 99), st.floats(25, 80), st.integers(3, 6))
def test_a_clipped_lamps_light_is_found_from_its_flare(seed, brightness, radius):
    camera, scene = flaring_camera(), 0.5 * dead_leaves(128, 160, seed)[None]
    scene[..., 60 - radius : 60 + radius, 70 - radius : 70 + radius] = brightness
    true = camera.optics.predict(scene)
    frame = true.clamp(max=1)
    hidden, _ = hidden_light(camera.optics, frame, clipping(frame))
    assert 1 / 3 < hidden.sum() / (true - frame).sum() < 1.5  # a faint flare over a busy scene is underestimated
    assert psnr(invert_with_lamps(camera, frame, [0.1]).estimates, scene) > psnr(camera.invert(frame, [0.1])[0], scene)


def test_without_highlights_the_inverse_is_the_linear_one():
    camera = flaring_camera()
    frame = camera(0.8 * dead_leaves(128, 160, 0)[None])
    assert_close(invert_with_lamps(camera, frame, [0.1]).estimates, camera.invert(frame, [0.1])[0])


@given(st.floats(0.3, 1))
def test_a_brighter_frame_gives_a_result_that_is_brighter_alike(exposure):
    model = lively(flaring_camera())
    frame = model.camera(0.8 * dead_leaves(128, 160, 1)[None])
    assert_close(model.restore(exposure * frame), exposure * model.restore(frame), rtol=0, atol=1e-3)


def test_crops_with_their_overview_and_tiles_agree_with_the_whole_frame(monkeypatch):
    model = lively(flaring_camera((256, 448)))
    prepared = model.prepare(model.camera(dead_leaves(256, 448, 2)[None]))
    whole = model(prepared)
    crop = model(prepared[..., 64:192, 256:384], shrink(prepared, model.overview_cell))
    assert_close(crop[..., 40:-40, 40:-40], whole[..., 104:152, 296:344], rtol=0, atol=1e-4)
    monkeypatch.setattr(whole_frame, "_TILE_PIXELS", 256 * 256)
    assert_close(model.for_inference(torch.float32)(prepared), whole, rtol=0, atol=1e-3)


def test_a_far_corner_of_the_frame_changes_the_result():
    model = lively(flaring_camera())
    prepared = model.prepare(model.camera(dead_leaves(128, 160, 2)[None]))
    changed = prepared.clone()
    changed[:, :3, -16:, -16:] += 5
    assert not torch.equal(model(prepared)[..., :8, :8], model(changed)[..., :8, :8])


@pytest.mark.parametrize("index", range(4))
def test_simulated_lamps_are_white_in_the_clean_half_and_flare_in_the_other(index):
    plain, lit = (Simulation(flaring_camera(), seed=3) for _ in range(2))
    lit.lamps = 1.0
    scene = plain.scene(index)
    (degraded, clean), (hazy, _) = lit.pair(index, scene), plain.pair(index, scene)
    assert clean.shape == degraded.shape == scene.shape and clean.max() <= 1 and (clean >= scene - 1e-6).all()
    assert not torch.equal(degraded, hazy) and torch.equal(degraded, lit.pair(index, scene)[0])
    assert (degraded[clean == 1] > 0.5).all()


@given(st.integers(0, 99))
def test_the_surroundings_keep_the_scene_and_continue_it(seed):
    optics, scene = flaring_camera().optics, dead_leaves(128, 160, seed)
    canvas, margin = surroundings(optics, scene, np.random.default_rng(seed)), optics.margin
    assert torch.equal(canvas[:, margin:-margin, margin:-margin], scene) and canvas.min() >= 0
    errors = (canvas - optics.extend(scene[None])[0])[:, :margin, margin:-margin].abs().mean((0, 2))
    assert errors[-1] < errors[: margin // 2].mean()


def test_a_simulated_pair_has_an_exact_exposure_and_leaves_the_camera_alone():
    steady, unsteady = flaring_camera(), flaring_camera()
    unsteady.optics.exposure_jitter.fill_(0.5)
    simulations = [Simulation(camera) for camera in (steady, unsteady)]
    for simulation in simulations:
        simulation.exposure = 0.3
    assert_close(*(simulation.pair(0, simulation.scene(0)) for simulation in simulations))
    assert (unsteady.optics.exposure_jitter == 0.5).all()


@pytest.mark.parametrize("exact", [0.0, 1.0])
def test_only_a_real_pairs_exposure_is_discounted(exact):
    camera, clean = flaring_camera(), 0.6 * dead_leaves(128, 160, 0)[None]
    task = WholeFrame(model=WholeFrameGuided(camera=camera), losses=dict(mse=dict(type="MSE")))
    prepared, flag = task.prepare(camera(clean)), torch.full((1, 1, 1, 1), exact)

    def loss(gain):
        overview = Batch(shrink(prepared, 8), shrink(gain * clean, 8), exact=flag)
        return task.losses(Batch(prepared, gain * clean, overview=overview))["mse"].item()

    assert (loss(1.3) > 2 * loss(1.0)) == bool(exact)


def test_the_overview_can_be_kept_from_learning():
    udctoolbox.save(start := lively(flaring_camera()), "start.safetensors")
    udctoolbox.save(start.camera, "camera.safetensors")
    overrides = {"model": dict(load="start.safetensors"), "simulate.generator.load": "camera.safetensors"}
    overrides |= {"simulate.ratio": 1.0, "simulate.own_scenes": 0.0, "task.overview_rate": 0.0, "crop_size": 32}
    model = udctoolbox.load(udctoolbox.train("guided", steps=2, val="none", overrides=overrides).model)
    assert torch.equal(model.overview.stem.weight, start.overview.stem.weight)
    assert not torch.equal(model.stem.weight, start.stem.weight)


def test_a_plain_network_behind_the_inverse_starts_from_its_estimate():
    camera = flaring_camera()
    frame, network = (
        camera(0.8 * dead_leaves(128, 160, 0)[None]),
        dict(type="StudentUNet", widths=(4, 4), residual=True),
    )
    restored = udctoolbox.restore(Inverted(camera=camera, network=network, penalty=0.1), frame)
    assert psnr(restored, camera.invert(frame, [0.1])[0]) > 35 > psnr(restored, frame)
    with pytest.raises(udctoolbox.InputError, match="plain network"):
        Inverted(camera=camera, network=lively(camera))


@pytest.mark.parametrize("display", ["toled", "poled"])
def test_a_frame_that_passed_no_display_is_doubted_and_the_cameras_own_is_not(display):
    camera = udctoolbox.load(f"camera-{display}")
    clean = dead_leaves(1024, 2048, 5)[None]
    own, foreign = ((frame, camera.invert(frame, [0.25])[0].clamp(0, 1)) for frame in (camera(clean), clean))
    assert doubt(camera, *own) is None and doubt(camera, *foreign)


@pytest.mark.slow
def test_it_exports_with_lamps_in_the_frame():
    model, scene = lively(flaring_camera()), 0.5 * dead_leaves(128, 160, 0)[None]
    scene[..., 50:58, 70:78] = 30
    udctoolbox.export(model, "model.onnx")
    frame = model.camera(scene)
    assert np.abs((udctoolbox.restore("model.onnx", frame) - udctoolbox.restore(model, frame)).numpy()).max() < 5e-3
