import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import udctoolbox
from udctoolbox.camera.blotches import remove_blotches
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.degradations.video import H264
from udctoolbox.inference.fusion import Fusion
from udctoolbox.io.images import to_tensor
from udctoolbox.io.video import Clip
from udctoolbox.layers import flow, pyramids
from udctoolbox.restorers.mobile import MobileGuided

SIZE = (128, 192)


def brighten(image):
    return 4 * image


def soft(frames):
    return F.avg_pool2d(torch.stack([to_tensor(frame) for frame in frames]), 3, 1, 1, count_include_pad=False)


def gains(clean, deviation=0.01):
    """What fusing adds to each frame's PSNR, in dB."""
    dim = clean / 4 + deviation * torch.randn(clean.shape)
    alone, fused = (udctoolbox.VideoRestorer(brighten, fuse=fuse)(dim) for fuse in (False, True))
    return 10 * ((alone - clean).square().mean((1, 2, 3)) / (fused - clean).square().mean((1, 2, 3))).log10()


def test_a_moving_scene_gains_from_any_restorers_earlier_frames(pan):
    first, second, *_, last = gains(soft(pan(8, SIZE)))
    assert first == 0 and second > 0.5 and last > 1.2


@pytest.mark.parametrize("deviation", [0.002, 0.01])
@pytest.mark.parametrize("change", ["cut", "occlusion", "fade", "black"])
def test_nothing_ghosts(pan, change, deviation):
    clean, other = soft(pan(6, SIZE)), soft(pan(2, SIZE, seed=1))
    if change == "occlusion":
        clean[4, :, 30:90, 20:80], clean[5, :, 30:90, 110:170] = other[..., :60, :60]
    else:
        clean[4:] = {"cut": other, "fade": 0.8 * clean[4:], "black": 0.02}[change]
    assert gains(clean, deviation).min() > -0.1


def test_the_stream_is_causal_and_forgets(pan):
    frames, stream = pan(4, SIZE), udctoolbox.VideoRestorer(brighten)
    noisy = [
        (frame / 4 + np.random.default_rng(n).normal(0, 2, frame.shape)).astype("u1") for n, frame in enumerate(frames)
    ]
    results = [stream(frame) for frame in noisy]
    assert not np.array_equal(results[3], udctoolbox.restore(brighten, noisy[3]))
    stream.reset()
    assert all(np.array_equal(stream(frame), result) for frame, result in zip(noisy[:2], results, strict=False))
    assert np.array_equal(stream(noisy[0][:50]), udctoolbox.restore(brighten, noisy[0][:50]))


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 4]), st.sampled_from([0.0, 1.0]))
def test_a_still_frame_of_any_shape_stays_as_it_is(height, width, channels, contrast):
    stream = udctoolbox.VideoRestorer(udctoolbox.wrap(lambda image: image, channels=channels))
    frame = contrast * torch.rand(channels, height, width)
    assert all(torch.allclose(stream(frame), frame, atol=0.01) for _ in range(3))


def test_files_are_fused_as_a_stream_is(make_clip, pan):
    noisy = [(f / 4 + np.random.default_rng(n).normal(0, 2, f.shape)).astype("u1") for n, f in enumerate(pan())]
    source, stream = make_clip("a.mkv", noisy, "ffv1", "bgr0"), udctoolbox.VideoRestorer(brighten)
    (result,) = udctoolbox.restore_files(brighten, source, "out", lossless=True).written
    assert all(np.array_equal(ours.pixels, stream(frame)) for ours, frame in zip(Clip(result), noisy, strict=True))


def test_frames_that_are_restored_two_at_once_are_fused_in_order_and_a_failure_ends_the_clip(
    make_clip, pan, monkeypatch
):
    model, frames = MobileGuided(**MobileGuided.example), pan(8, FittedOptics.example["frame_size"])
    source, stream = make_clip("a.mkv", frames, "ffv1", "bgr0"), udctoolbox.VideoRestorer(model)
    expected, original = [stream(frame) for frame in frames], MobileGuided.restore_part

    def uneven(self, *arguments, calls=iter(range(99))):  # noqa: B008
        time.sleep((call := next(calls)) % 2 * 0.1)  # so that later frames overtake
        if call == 11:
            raise udctoolbox.InputError("It broke.")
        return original(self, *arguments)

    monkeypatch.setattr(MobileGuided, "restore_part", uneven)
    (result,) = udctoolbox.restore_files(model, source, "out", lossless=True).written
    assert all(np.array_equal(ours.pixels, frame) for ours, frame in zip(Clip(result), expected, strict=True))
    assert "It broke" in udctoolbox.restore_files(model, source, "failed").failed[source]


def test_coarse_noise_is_fused_at_half_resolution(pan):
    clean, fusion = F.interpolate(soft(pan(8, SIZE)), scale_factor=2, mode="bicubic"), Fusion()
    noisy = clean + F.interpolate(0.03 * torch.randn(8, 3, 64, 96), scale_factor=4, mode="bicubic")
    fused = [fusion(frame / 4 + 0.01 * torch.randn(frame.shape), frame) for frame in noisy.split(1)][-1]
    assert fusion._history.shape[2:] == SIZE
    assert (fused - clean[-1]).square().mean() < 0.6 * (noisy - clean)[-1].square().mean()


def test_a_gpus_operators_agree_with_opencvs(pan, monkeypatch):
    dim = soft(pan(3, (75, 101))) / 4 + 0.01 * torch.randn(3, 3, 75, 101)
    with_opencv = udctoolbox.VideoRestorer(brighten)(dim)
    for module in (flow, pyramids):
        monkeypatch.setattr(module, "suits_opencv", lambda image: False)
    assert (udctoolbox.VideoRestorer(brighten)(dim) - with_opencv).abs().mean() < 3e-4


def test_a_codecs_blotches_are_removed_and_a_raw_frame_is_left_alone(pan):
    optics, noise = FittedOptics(frame_size=SIZE, radius=4, degree=0, cell=2), FittedNoise()
    optics.core *= torch.tensor([0.1, 0.1, 0.06])[:, None, None]
    noise.curve.fill_((1.5 / 255) ** 2)
    camera, clean = Camera(stages=dict(optics=optics, noise=noise)), soft(pan(1, SIZE)).mean(1, keepdim=True)
    ideal, frame = optics.predict(clean.expand(-1, 3, -1, -1)), camera(clean.expand(-1, 3, -1, -1))
    assert remove_blotches(camera, frame) is frame
    frame = H264(crf=23)(frame)
    errors = [F.avg_pool2d(image - ideal, 4)[:, 2].var() for image in (frame, remove_blotches(camera, frame))]
    assert errors[1] < 0.6 * errors[0]
