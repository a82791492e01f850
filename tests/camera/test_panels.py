from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.panels import panel_psf
from udctoolbox.camera.psf import energy_radius
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame

LENS = dict(aperture_mm=2.0, focal_length_mm=8.0)


def display_psf(mask, **optics):
    return panel_psf(mask, **optics).array()


def test_an_open_pupil_gives_the_airy_radius():
    psf = display_psf("open", pixel_um=0.05, size=161, **LENS)
    for line, wavelength_um in zip(psf[80, 80:].T, (0.61, 0.53, 0.47), strict=True):
        first_zero = np.argmax(np.diff(line) > 0)
        assert first_zero * 0.05 == pytest.approx(1.22 * wavelength_um * 8 / 2, rel=0.015)


def test_stripes_give_a_gratings_orders_and_their_strengths():
    psf = display_psf("stripes", pitch_um=200, open_ratio=0.3, pixel_um=1.0, size=129, **LENS)
    assert psf.sum((0, 1)) == pytest.approx(1, abs=1e-4)
    at = np.arange(129) - 64
    for line, wavelength_um in zip(psf.sum(0).T, (0.61, 0.53, 0.47), strict=True):
        spacing = wavelength_um * 8000 / 200
        orders = [np.abs(at - order * spacing) < spacing / 2 for order in range(3)]
        for order in (1, 2):
            core = np.abs(at - order * spacing) < 3
            assert np.average(at[core], weights=line[core]) == pytest.approx(order * spacing, rel=0.01)
            assert line[orders[order]].sum() / line[orders[0]].sum() == pytest.approx(
                np.sinc(0.3 * order) ** 2, rel=0.05
            )


def test_a_mask_image_gives_what_the_layout_does(udctool):
    Image.fromarray(np.tile(np.uint8([0, 0, 0, 255, 255, 0, 0, 0]), (5, 1))).save("mask.png")
    code, out, _ = udctool("psf", "mask.png", "-o", "mask.npy", "--size", 65, "--aperture-mm", 2)
    assert code == 0 and "mask.preview.png" in out and Image.open("mask.preview.png").width > 900
    assert np.allclose(np.load("mask.npy"), display_psf("stripes", open_ratio=0.25, size=65, aperture_mm=2), atol=1e-6)


def test_faint_side_lobes_show_in_the_preview():
    from udctoolbox.reports.plots import draw_psf, new_plot

    psf = torch.zeros(3, 21, 21)
    psf[:, 10, 10], psf[:, 10, 18] = 1, 1e-5
    draw_psf(axes := new_plot(), psf, decades=6)
    assert (shown := axes.images[0].get_array())[10, 18, 0] > 0.15 and shown[0, 0, 0] < 1e-6
    assert (energy_radius(psf, 0.9), energy_radius(psf, 1.000005), energy_radius(psf, 2)) == (0, 8, None)


@pytest.mark.parametrize(("exposures", "white"), [(None, 1), ((1, 8, 64, 512), 1), (None, 0.25)])
def test_brackets_fuse_into_the_psf(exposures, white):
    truth = display_psf("pentile", pitch_um=400, pixel_um=1.0, size=65, **LENS)
    scene = torch.from_numpy(np.pad(truth / truth.max(), ((20, 9), (5, 30), (0, 0)))).permute(2, 0, 1)
    for index, time in enumerate((1, 8, 64, 512)):
        shot = 0.02 + 0.8 * time * scene + 2e-4 * torch.randn_like(scene)
        write_frame(f"shots/{index}.png", Frame(to_pixels(white * shot.clamp(max=1), np.uint16)))
    assert np.abs(udctoolbox.psf("shots", exposures=exposures, size=65) - truth).sum() / 3 < 0.01
    Path("shots/0.png").unlink()
    with pytest.raises(InputError, match="saturated in every shot"):
        udctoolbox.psf("shots")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("dark.png", "all dark"),
        ("nan.npy", "NaN"),
        ("negative.npy", "negative energy"),
        ("zero.npy", "without any energy"),
        ("empty", "no shots"),
        ("strips", "Did you mean 'stripes'"),
    ],
)
def test_bad_sources_give_their_cause(udctool, source, cause):
    Image.new("L", (8, 8)).save("dark.png")
    for name, value in (("nan", np.nan), ("negative", -1), ("zero", 0)):
        np.save(name, np.full((5, 5), value))
    Path("empty").mkdir()
    code, _, error = udctool("psf", source, "-o", "psf.npy")
    assert code == 2 and cause in error and not Path("psf.npy").exists()
