import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.from_psf import camera_from_psf
from udctoolbox.camera.panels import panel_psf
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.degradations.blur import PSFBlur
from udctoolbox.io.colour import convert
from udctoolbox.restorers.wiener import Wiener

SIZE = (160, 224)
SCENE = dead_leaves(*SIZE, seed=0)[None]
LENS = dict(aperture_mm=1.5, size=65)


def psnr(image, reference):
    return -10 * (image - reference).square().mean().log10().item()


def blobs(side, *parts):
    """Gaussians of (light, down, right, deviation)."""
    y, x = np.mgrid[:side, :side] - side // 2
    shapes = [(light, np.exp(-((y - down) ** 2 + (x - right) ** 2) / (2 * s**2))) for light, down, right, s in parts]
    return sum(light * shape / shape.sum() for light, shape in shapes)


@pytest.mark.parametrize(
    "psf",
    [
        blobs(8, (1, 0, 0, 1)),
        blobs(151, (0.5, 0, 0, 0.7), (0.1, 5, -9, 1), (0.1, -8, 38, 3), (0.3, 0, 0, 22)),  # a near and a far ghost
        blobs(61, (0.8, 13, -20, 1), (0.2, 13, -14, 2)),  # off its centre
    ],
)
def test_it_predicts_what_direct_convolution_gives(psf):
    padded = np.pad(SCENE[0].numpy(), ((0, 0), (80, 80), (80, 80)), "symmetric")
    odd = np.pad(psf, (0, 1 - len(psf) % 2))
    expected = torch.from_numpy(fftconvolve(padded, odd[None], "same", axes=(1, 2)))[:, 80:-80, 80:-80]
    predicted = camera_from_psf(7 * psf, SIZE).optics.predict(SCENE)[0]
    assert psnr(predicted[:, 30:-30, 30:-30], expected[:, 30:-30, 30:-30]) > 50


def test_a_grid_of_psfs_varies_over_the_frame():
    grid = np.stack([blobs(15, (1, 0, 0, 0.6)), blobs(15, (1, 0, 1, 2))])[None, ..., None]
    predicted = camera_from_psf(grid, SIZE).optics.predict(SCENE)
    error, of_the_mean = (psnr(predicted, PSFBlur(psf=psf)(SCENE)) for psf in (grid, grid.mean((0, 1))))
    assert error > 38 and error > of_the_mean + 2


@pytest.mark.parametrize("open_ratio", [0.1, 0.6])
def test_a_panels_pictures_are_as_bright_as_it_is_open(open_ratio):
    panel = dict(mask="stripes", open_ratio=open_ratio, **LENS)
    udctoolbox.psf(panel.pop("mask"), "panel.npy", **panel)
    panel["mask"], white = "stripes", torch.ones(1, 3, *SIZE)
    for psf in (panel, "panel.npy"):
        for picture in (camera_from_psf(psf, SIZE).optics.predict(white), PSFBlur(psf=psf)(white)):
            assert picture.mean((0, 2, 3)).tolist() == pytest.approx([open_ratio] * 3, rel=0.005)
    tinted = camera_from_psf(panel, SIZE, transmission=(0.5, 0.4, 0.2)).optics.predict(white)
    assert tinted.mean((0, 2, 3)).tolist() == pytest.approx([0.5, 0.4, 0.2], rel=0.005)


def test_orders_beyond_the_window_land_where_the_grating_sends_them():
    psf = panel_psf("stripes", pitch_um=100, open_ratio=0.3, wavelengths_nm=[500], **LENS)  # 25 px between orders
    line = torch.zeros(1, 3, 256, 512)
    line[..., 256] = 1
    for picture in (camera_from_psf(psf, (256, 512)).optics.predict(line), PSFBlur(psf=psf)(line)):
        for order in (0, 1, 2, 5):
            light = picture[0, 1, 128, 256 + 25 * order - 12 : 256 + 25 * order + 13].sum()
            assert light == pytest.approx(0.3**2 * np.sinc(0.3 * order) ** 2, rel=0.1, abs=8e-4)  # with the even veil


@pytest.mark.parametrize("space", ["linear", "srgb"])
def test_noise_has_the_set_variance_in_linear_light(space):
    camera = camera_from_psf(np.ones((1, 1)), SIZE, read_variance=2e-5, shot_gain=5e-4, bits=16, space=space)
    camera.sensor.jitter = 0
    frame = camera(convert(torch.full((1, 3, *SIZE), 0.2), "linear", space))
    assert convert(frame, space, "linear").var((2, 3)).mean() == pytest.approx(2e-5 + 5e-4 * 0.2, rel=0.05)
    assert camera.info.input_space == space


def test_a_saved_camera_restores_frames_that_were_convolved_directly():
    optics = dict(open_ratio=0.6, aperture_mm=1.5)
    udctoolbox.make_camera("camera.safetensors", panel="pentile", size=SIZE, **optics)
    camera = udctoolbox.load("camera.safetensors")
    frame = camera.sensor(PSFBlur(psf=dict(mask="pentile", **optics))(SCENE))
    assert psnr(Wiener(camera=camera).restore(frame), SCENE) > psnr(frame / 0.6, SCENE) + 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (dict(), "either a PSF or a panel"),
        (dict(psf="stripes"), "does not suit --psf"),
        (dict(panel="psf.npy"), "does not suit --panel"),
        (dict(psf=np.ones((3, 3)), pitch_um=100), "--pitch-um has no effect"),
        (dict(psf=np.ones((3, 3)), transmission=20), "at most 1"),
        (dict(psf=np.ones((3, 3)), shot_gain=-1), "from 0 to 1"),
        (dict(psf=np.ones((3, 3)), size=(4, 400)), "at least 32"),
    ],
)
def test_bad_arguments_give_their_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        udctoolbox.make_camera(**dict(size=SIZE) | arguments)


def test_the_command_makes_a_camera_without_pairs(udctool):
    np.save("psf.npy", blobs(9, (3, 0, 0, 1)))
    options = ("--psf", "psf.npy", "--transmission", "0.5,0.5,0.2", "-o", "camera.safetensors")
    for more, cause in (((), "--size"), (("--panel", "open"), "one of"), (("--display", "toled"), "no effect")):
        code, _, error = udctool("calibrate", *options, *more)
        assert code == 2 and cause in error
    code, out, _ = udctool("calibrate", *options, "--size", 48, 64, "--input-space", "srgb")
    camera = udctoolbox.load("camera.safetensors")
    assert code == 0 and "40.0%" in out and (camera.frame_size, camera.info.input_space) == ((48, 64), "srgb")
    assert "no effect" in udctool("calibrate", ".", "-o", "other.safetensors", "--shot-gain", 0.1).err
