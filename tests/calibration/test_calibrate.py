from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import udctoolbox
from udctoolbox import InputError
from udctoolbox.calibration import camera as fitting
from udctoolbox.calibration.camera import fit_camera
from udctoolbox.calibration.defects import find_defects
from udctoolbox.calibration.optics import Capture
from udctoolbox.calibration.space import find_space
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
    camera, findings = fit_camera(
        "abc", capture(light(clean) * gains[..., None, None]), clean, space="linear", align=False, device="cpu"
    )
    optics, unseen = camera.optics, scenes(1, first=9)
    assert (findings.rejected, findings.fitted, list(findings.scores)) == ({}, ["a", "b", "c"], ["a", "b"])
    mean = gains.log().mean(0).exp()
    assert_close(torch.tensor(list(findings.gains.values())), gains / mean, rtol=0.05, atol=0)
    optics.shading -= mean.log()[:, None, None]
    assert psnr(optics.predict(unseen), light(unseen)) > 43
    point = torch.zeros_like(unseen)
    point[..., 48, 64] = 1
    assert_close(optics.linear(point)[0, :, 48, 60:69], 0.6 * GAIN[:, 0] * COMB, rtol=0, atol=0.03)
    deviation = (camera.stages["noise"].variance(torch.full((1, 3, 1, 1), 0.15)).mean()).sqrt()
    assert deviation == pytest.approx((4e-6 + 1e-4 * 0.15) ** 0.5, rel=0.15)
    assert optics.exposure_jitter[0] > 0.15
    degraded = capture(light(unseen))
    assert psnr(Wiener(camera=camera).restore(degraded), unseen) > psnr(degraded / GAIN, unseen) + 4


def test_each_lamp_gets_its_own_hidden_light():
    space = "srgb"
    scene = 0.5 * scenes(2, (97, 111))
    scene[0, :, 40:44, 30:34], scene[1, :, 60:64, 70:74] = 20, 100
    degraded, clean = (convert(image.clamp(0, 1), "linear", space) for image in (capture(light(scene)), scene))
    camera, findings = fit_camera("ab", degraded, clean, space=space, align=False, device="cpu")
    optics, found = camera.optics, []
    assert camera.info.input_space == optics.space == space
    for n, name in enumerate("ab"):
        whole = optics.to_light(findings.unseen[name].scene(optics, clean[n : n + 1]))
        inside = whole[..., optics.margin : -optics.margin, optics.margin : -optics.margin]
        found.append(float(inside[scene[n : n + 1] > 1].mean()))
    assert found[1] / found[0] == pytest.approx(5, rel=0.35)
    assert 7 < found[0] < 30  # on frames this small, the fit finds only about half of it


def test_fixed_hot_pixels_are_found_and_passing_ones_are_not():
    residuals = 0.005 * torch.randn(3, 1, 3, 64, 80)
    residuals[:, 0, 1, 10, 70] += 0.2
    residuals[0, 0, 0, 30, 30] += 0.5
    assert_close(find_defects(list(residuals)), torch.tensor([[10, 70, 0, 0.2, 0]]), rtol=0, atol=0.01)
    assert not len(find_defects([residuals[0]]))


@pytest.mark.parametrize("space", ["linear", "srgb"])
def test_the_noise_tells_the_colour_space(space):
    ramp = torch.linspace(0.02, 0.7, 512).expand(1, 3, 384, -1)
    noisy = ramp + (2e-5 + 4e-4 * ramp).sqrt() * torch.randn(ramp.shape)
    halves = (convert(image, "linear", space) for image in (noisy, ramp))
    assert find_space([Capture(*halves, torch.ones(384, 512, dtype=torch.bool))], 1.0) == space


def test_a_chart_that_is_mostly_white_is_fitted():
    clean = (scenes(1, (64, 80)).mean(1, keepdim=True) > 0.12).float().expand(-1, 3, -1, -1)
    for degraded, least in ((capture(light(clean)), 30), (capture(4 * light(clean)), 20)):
        camera, _ = fit_camera("a", degraded, clean, space="linear", align=False)
        assert all(buffer.isfinite().all() for buffer in camera.buffers())
        assert psnr(camera.optics.predict(clean), degraded) > least


def test_the_fit_repeats_exactly_and_leaves_the_random_state_alone():
    clean = scenes(1, (64, 64))
    degraded, state = capture(light(clean)), torch.get_rng_state()
    first, second = (fit_camera("a", degraded, clean, space="linear")[0].state_dict() for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_nothing_to_fit_is_an_error_that_names_the_pairs():
    clean = scenes(2)
    with pytest.raises(InputError, match=r"first: .*unrelated"):
        fit_camera(["first", "second"], capture(light(clean)).flip(0), clean)


def test_the_command_writes_a_generator_and_its_report(udctool, make_pairs):
    data = make_pairs(Path("data"), count=2, size=(96, 96))
    for half, source in (("LQ", "0"), ("HQ", "1")):
        (data / half / "<odd>.png").write_bytes((data / half / f"{source}.png").read_bytes())
    outcome = udctool("calibrate", data, "-o", "out/camera.safetensors", "--licence", "mine")
    assert outcome.code == 0 and "Pair <odd> is not fitted" in outcome.err and "fit best as linear" in outcome.err
    page = Path("out/camera.html").read_text()
    assert "&lt;odd&gt;" in page and all(
        word in page for word in ("PSF", "MTF", "Noise", "Residuals", "The fit is good")
    )
    camera = udctoolbox.load("out/camera.safetensors")
    fitted = sorted(fingerprint(*pair.pixels()) for pair in find_pairs(data) if pair.name != "<odd>")
    assert (camera.frame_size, camera.info.training_data, camera.info.licence) == ((96, 96), fitted, "mine")
    assert udctool("synthesize", "out/camera.safetensors", "-o", "made", "--count", 1).code == 0
    ((degraded, clean),) = (pair.tensors() for pair in find_pairs("made"))
    assert 0.006 < (degraded - 0.6 * clean).std() < 0.02  # the noise, and the jitter of the PSF at edges
    assert (camera.optics.predict(clean[None]) - 0.6 * clean).std() < 0.005
    assert udctool("calibrate", data, "-o", "camera.pt").code == 2
    Path("mine.html").write_text("mine")
    assert udctool("calibrate", data, "-o", "mine.safetensors").code == 2
    assert Path("mine.html").read_text() == "mine"


def read(folder):
    return [torch.stack(half) for half in zip(*(pair.tensors() for pair in find_pairs(folder)), strict=True)]


@pytest.mark.parametrize(
    ("folder", "space"), [("udc2020/Toled", "linear"), ("udc2020/Poled", "linear"), ("phone", "srgb")]
)
def test_the_colour_space_of_real_pairs_is_found(samples, folder, space):
    captures = [
        Capture(y[None], x[None], torch.ones_like(x[0]) > 0) for y, x in zip(*read(samples / folder), strict=True)
    ]
    assert find_space(captures, 1.0) == space


@pytest.mark.slow
@pytest.mark.parametrize(("display", "forward", "inverse"), [("Toled", 40, 34.5), ("Poled", 38, 26)])
def test_one_real_pair_predicts_the_other(samples, display, forward, inverse):
    degraded, clean = read(samples / "udc2020" / display)
    scores = []
    for seen, unseen in ((slice(0, 1), slice(1, 2)), (slice(1, 2), slice(0, 1))):
        camera, _ = fit_camera("a", degraded[seen], clean[seen])
        predicted, restored = camera.optics.predict(clean[unseen]), Wiener(camera=camera).restore(degraded[unseen])
        scores.append([psnr(predicted, degraded[unseen]), psnr(restored, clean[unseen])])
        assert udctoolbox.save(camera, "camera.safetensors").stat().st_size < 1_200_000
    assert (torch.tensor(scores).mean(0) > torch.tensor([forward, inverse])).all()
