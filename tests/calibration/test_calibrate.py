from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import udctoolbox
from udctoolbox import InputError
from udctoolbox.calibration import camera as fitting
from udctoolbox.calibration.camera import fit_camera
from udctoolbox.data.alignment import align, screen
from udctoolbox.data.layouts import find_pairs
from udctoolbox.data.pairs import fingerprint
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.colour import convert
from udctoolbox.restorers.wiener import Wiener

COMB = torch.tensor([0.1, 0, 0.2, 0, 0.4, 0, 0.2, 0, 0.1])
GAIN = torch.tensor([0.8, 0.7, 0.5]).view(3, 1, 1)


def scenes(count, size=(96, 128), first=0):
    """Reduced, so that even a small frame holds many edges."""
    return F.avg_pool2d(torch.stack([dead_leaves(3 * size[0], 3 * size[1], first + n) for n in range(count)]), 3)


def light(clean):
    """A camera that shares no code with the fitted one: a comb, a Gaussian haze, a tilted gain and a black level."""
    bell = torch.arange(-30, 31).div(12).square().div(-2).softmax(0)

    def across(image, kernel):
        padded = F.pad(image, (len(kernel) // 2,) * 2 + (0, 0), mode="reflect")
        return F.conv2d(padded, kernel.expand(3, 1, 1, -1), groups=3)

    haze = across(across(clean, bell).mT, bell).mT
    return GAIN * torch.linspace(0.95, 1.05, clean.shape[-1]) * (0.6 * across(clean, COMB) + 0.4 * haze) + 0.004


def capture(signal):
    return ((signal + (4e-6 + 1e-4 * signal).sqrt() * torch.randn_like(signal)).clamp(0, 1) * 255).round() / 255


def psnr(image, reference):
    return float(-10 * (image.clamp(0, 1) - reference).square().mean().log10())


def test_a_known_camera_is_recovered_from_pairs_that_differ_in_exposure(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_PAIRS", 2)
    clean, gains = scenes(3), torch.tensor([[1.25, 1.2, 1.1], [0.8, 1 / 1.2, 1 / 1.1], [0.6, 0.7, 0.8]])
    camera, findings = fit_camera("abc", capture(light(clean) * gains[..., None, None]), clean, device="cpu")
    optics, unseen = camera.optics, scenes(1, first=9)
    assert (findings.rejected, findings.fitted, findings.scores["c"].fitted) == ({}, ["a", "b"], None)
    assert_close(torch.tensor(list(findings.gains.values())), gains, rtol=0.05, atol=0)
    assert psnr(optics.predict(unseen), light(unseen)) > 44  # rounding alone moves the fit by half a decibel
    point = torch.zeros_like(unseen)
    point[..., 48, 64] = 1
    assert_close(optics.linear(point)[0, :, 48, 60:69], 0.6 * GAIN[:, 0] * COMB, rtol=0, atol=0.03)
    deviation = (camera.stages["noise"].variance(torch.full((1, 3, 1, 1), 0.15)).mean()).sqrt()
    assert deviation == pytest.approx((4e-6 + 1e-4 * 0.15) ** 0.5, rel=0.15)
    assert optics.exposure_jitter[0] > 0.15
    degraded = capture(light(unseen))
    assert psnr(Wiener(camera=camera).restore(degraded), unseen) > psnr(degraded / GAIN, unseen) + 4


def test_clipped_srgb_with_a_large_common_offset():
    clean = scenes(3, (97, 111))
    clean[0, :, 40:44, 30:34] = clean[1, :, 70:73, 80:83] = 6  # lamps
    degraded = convert(capture(light(clean).roll((6, -9), (2, 3)) * 1.5), "linear", "srgb")
    clean = convert(clean.clamp(max=1), "linear", "srgb")
    assert (degraded[:2] > 0.999).any() and (clean[:2] > 0.999).any()
    camera, findings = fit_camera("ab", degraded[:2], clean[:2], space="srgb", device="cpu")
    assert not findings.rejected and findings.offset == pytest.approx((6, -9), abs=0.5)
    assert camera.info.input_space == camera.optics.space == "srgb"
    inner = (..., slice(12, -12), slice(12, -12))
    assert psnr(camera.optics.predict(clean[2:])[inner], degraded[2:][inner]) > 34


def test_the_fit_repeats_exactly_and_leaves_the_random_state_alone():
    clean = scenes(1, (64, 64))
    degraded, state = capture(light(clean)), torch.get_rng_state()
    first, second = (fit_camera("a", degraded, clean)[0].state_dict() for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def screened(degraded, clean):
    return screen({str(n): align(*pair) for n, pair in enumerate(zip(degraded, clean, strict=True))})


def test_unrelated_shifted_flat_and_odd_sized_pairs_are_named():
    clean = list(scenes(7, (128, 160)))
    degraded = list(capture(light(torch.stack(clean))).roll(3, 2))
    degraded[1], degraded[2], degraded[3] = degraded[0], degraded[2].roll(2, 2), torch.zeros_like(degraded[3])
    degraded[4], clean[4] = degraded[4][:, :100], clean[4][:, :100]
    rejected, offset = screened(degraded, clean)
    assert sorted(rejected) == ["1", "2", "3", "4"]
    assert "unrelated" in rejected["1"] and "px right" in rejected["2"] and "160x100" in rejected["4"]
    assert offset == pytest.approx((3, 0), abs=0.3)
    assert list(screened(degraded[2::3], clean[2::3])[0]) == ["0"]  # of two, the one that is shifted more


def test_nothing_to_fit_is_an_error_that_names_the_pairs():
    clean = scenes(2)
    with pytest.raises(InputError, match=r"first: .*unrelated"):
        fit_camera(["first", "second"], capture(light(clean)).flip(0), clean)


def test_the_command_writes_a_generator_and_its_report(udctool, make_pairs):
    data = make_pairs(Path("data"), count=2, size=(96, 96))
    for half, source in (("LQ", "0"), ("HQ", "1")):
        (data / half / "<odd>.png").write_bytes((data / half / f"{source}.png").read_bytes())
    outcome = udctool("calibrate", data, "-o", "out/camera.safetensors", "--licence", "mine")
    assert outcome.code == 0 and "Pair <odd> is not fitted" in outcome.err
    page = Path("out/camera.html").read_text()
    assert "&lt;odd&gt;" in page and all(word in page for word in ("PSF", "MTF", "Noise", "Residuals", "held-out"))
    camera = udctoolbox.load("out/camera.safetensors")
    fitted = sorted(fingerprint(*pair.pixels()) for pair in find_pairs(data) if pair.name != "<odd>")
    assert (camera.frame_size, camera.info.training_data, camera.info.licence) == ((96, 96), fitted, "mine")
    assert udctool("synthesize", "out/camera.safetensors", "-o", "made", "--count", 1).code == 0
    ((degraded, clean),) = (pair.tensors() for pair in find_pairs("made"))
    assert (degraded - 0.6 * clean).std() == pytest.approx(0.01, rel=0.4)
    assert udctool("calibrate", data, "-o", "camera.pt").code == 2


def read(folder):
    return [torch.stack(half) for half in zip(*(pair.tensors() for pair in find_pairs(folder)), strict=True)]


@pytest.mark.parametrize("folder", ["udc2020/Toled", "udc2020/Poled", "phone"])
def test_real_pairs_raise_no_false_alarm_and_spoiled_ones_are_found(samples, folder):
    degraded, clean = read(samples / folder)
    spoiled = [degraded[0], degraded[1].roll(1, 2)]
    rejected, _ = screened([*degraded, *spoiled], [*clean, clean[1], clean[1]])
    assert list(rejected) == [str(len(clean)), str(len(clean) + 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("display", "forward", "inverse"), [("Toled", 40, 34.5), ("Poled", 38, 26)])
def test_one_real_pair_predicts_the_other(samples, display, forward, inverse):
    degraded, clean = read(samples / "udc2020" / display)
    scores = []
    for seen, unseen in ((slice(0, 1), slice(1, 2)), (slice(1, 2), slice(0, 1))):
        camera, _ = fit_camera("a", degraded[seen], clean[seen])
        predicted, restored = camera.optics.predict(clean[unseen]), Wiener(camera=camera).restore(degraded[unseen])
        scores.append([psnr(predicted, degraded[unseen]), psnr(restored, clean[unseen])])
        assert udctoolbox.save(camera, "camera.safetensors").stat().st_size < 1_000_000
    assert (torch.tensor(scores).mean(0) > torch.tensor([forward, inverse])).all()
