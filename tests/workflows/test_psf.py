import errno
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.panels import panel_psf
from udctoolbox.camera.psf_files import make_psf, write_psf
from udctoolbox.io.colour import linear_to_srgb
from udctoolbox.workflows.psf import Figures

SMALL = ("--size", 33, "--aperture-mm", 1)


def test_it_prints_the_transmission_and_the_light_in_the_window(udctool):
    grating = ("--pitch-um", 100, "--open-ratio", 0.3, "--wavelengths-nm", 500, "--aperture-mm", 2)
    code, out, _ = udctool("psf", "stripes", "--size", 125, *grating)  # orders 25 px apart, of which five are inside
    transmission, within = map(float, re.findall(r"([\d.]+)%", out))
    assert code == 0 and "horizontal" in out and transmission == 30
    assert within == pytest.approx(
        100 * 0.3 * sum(np.sinc(0.3 * np.arange(-2, 3)) ** 2), abs=1.5
    )  # less the Airy rings


def test_an_open_lens_has_the_mtf_of_a_circular_pupil():
    figures = Figures.of("open", panel_psf("open", aperture_mm=1.25, wavelengths_nm=[500], size=129))
    f = np.array([0.05, 0.1, 0.25])  # the cutoff is 0.5 cycles per pixel, so nothing is aliased
    expected = 2 / np.pi * (np.arccos(2 * f) - 2 * f * np.sqrt(1 - 4 * f**2)) * np.sinc(f)
    assert figures.mtf["vertical"] == pytest.approx([*expected, 0], abs=0.005) and figures.transmission == 1


def test_the_figures_do_not_depend_on_the_window():
    small, large = (Figures.of("", panel_psf("pentile", aperture_mm=2, size=size)) for size in (65, 257))
    assert small.within < large.within - 0.1
    assert small.restorable_psnr == pytest.approx(large.restorable_psnr, abs=0.3)


def test_layouts_are_ranked(udctool):
    code, out, _ = udctool("psf", "stripes:0.1", "open", "stripes:0.6", "--size", 33, "--aperture-mm", 1)
    assert code == 0 and re.findall(r"^\d +(\S+)", out, re.MULTILINE) == ["open", "stripes:0.6", "stripes:0.1"]


def test_darkness_alone_lowers_the_rank():
    for level in (255, 64):
        Image.new("L", (4, 4), level).save(f"{level}.png")
    clear, grey = udctoolbox.compare_panels(["64.png", "255.png"], size=33, aperture_mm=1)
    assert (clear.name, grey.transmission) == ("255.png", pytest.approx((64 / 255) ** 2))
    assert grey.mean_mtf == pytest.approx(clear.mean_mtf, abs=0.01) and grey.restorable_psnr < clear.restorable_psnr - 2


def test_a_file_keeps_all_the_light_and_is_a_plain_array_to_numpy():
    psf = panel_psf("pentile", size=33, aperture_mm=1)
    write_psf(buffer := io.BytesIO(), psf)
    Path("psf.npy").write_bytes(buffer.getvalue())
    assert np.load("psf.npy").sum((0, 1)) == pytest.approx(1, abs=1e-5)
    torch.testing.assert_close(make_psf("psf.npy").kernel((99, 99)), psf.kernel((99, 99)))
    Path("psf.npy").write_bytes(buffer.getvalue()[:-100])
    with pytest.raises(InputError, match="cut short"):
        make_psf("psf.npy")


def glow(power, gamma):
    radius = np.hypot(*(np.mgrid[:90, :120] - np.array([40, 66])[:, None, None]))
    return np.minimum(1, 20 / (1 + radius) ** power) ** (1 / gamma)


@pytest.mark.parametrize("picture", [glow(2, 2.2), glow(3, 1), glow(1.5, 2.2) * 0.6 + 0.1])
@pytest.mark.parametrize("options", [(), ("--threshold", 0.5)])
def test_a_picture_of_a_psf_is_not_a_mask(udctool, picture, options):
    Image.fromarray(np.uint8(255 * picture)).save("spot.png")
    code, _, error = udctool("psf", "spot.png", *options)
    assert code == 2 and "picture of a PSF" in error


@pytest.mark.parametrize("edge", [0.01, 3])
def test_a_single_hole_is_a_mask_even_with_soft_edges(edge):
    inside = 12 - np.hypot(*(np.mgrid[:96, :96] - 47.5))
    Image.fromarray(np.uint8(200 * (inside / edge + 0.5).clip(0, 1) + 20)).save("hole.png")
    transmission = panel_psf("hole.png", threshold=0.47, size=9, aperture_mm=1).transmission
    assert transmission.tolist() == pytest.approx([np.pi * 12**2 / 96**2] * 3, rel=0.03)


def test_a_photographed_mask_is_made_binary_and_a_drawing_keeps_its_greys():
    slit = np.tile(np.arange(40) < 10, (40, 1))
    photo = 20 + 140 * slit + np.random.default_rng(0).normal(0, 5, slit.shape)
    gradient = np.tile(np.linspace(0, 255, 52), (4, 1))
    for image, expected in ((photo, 0.25), (153 * slit, 0.25 * 0.6**2), (gradient, 1 / 3)):
        Image.fromarray(np.uint8(image)).save("mask.png")
        assert panel_psf("mask.png", size=9, aperture_mm=1).transmission[0] == pytest.approx(expected, rel=0.02)


def test_real_photographs_of_psfs_are_told_from_those_of_panels(samples, udctool):
    for path in (samples / "masks").iterdir():
        assert udctool("psf", path, *SMALL).code == (2 if "psf" in path.name else 0)


@pytest.mark.parametrize(
    "arguments",
    [
        ("open", "--pitch-um", 100),
        ("stripes", "--threshold", 0.5),
        ("stripes", "--exposures", "1,2"),
        ("stripes", "--shot-gain", 0.1),
        ("stripes:0.2", "pentile:0.2", "--open-ratio", 0.5),
        ("mask.png", "--open-ratio", 0.5),
        ("psf.npy", "--size", 9),
        (".", "--aperture-mm", 2),
    ],
)
def test_settings_without_an_effect_are_refused(udctool, arguments):
    code, _, error = udctool("psf", *arguments)
    assert code == 2 and arguments[-2] in error and "ffect" in error


@pytest.mark.parametrize("name", ["psf.npy", "psf.preview.png"])
def test_only_its_own_files_are_replaced(udctool, name):
    Path(name).write_text("mine")
    code, _, error = udctool("psf", "stripes", "-o", "psf.npy", *SMALL)
    assert code == 2 and name in error and [path.read_text() for path in Path().glob("psf*")] == ["mine"]


def test_it_replaces_its_own_files_and_saves_several_in_a_folder(udctool):
    assert udctool("psf", "stripes:0.5", "open", "-o", "out", *SMALL).code == 0
    before = np.load("out/stripes_0.5.npy")
    assert udctool("psf", "pentile", "-o", "out/stripes_0.5.npy", *SMALL).code == 0
    assert not np.allclose(np.load("out/stripes_0.5.npy"), before)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (lambda: udctoolbox.psf("stripes", "psf.npy", size=33, aperture_mm=1), "psf.npy"),
        (lambda: udctoolbox.synthesize("sgm_toled", output=".", count=1, size=(64, 96)), "00000.png"),
    ],
)
def test_a_full_disk_names_the_file(command, name):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"Cannot write .*{name}") as caught:
            command()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG and not list(Path().rglob(name))


def test_a_jpeg_shot_is_decoded_and_turned_back_to_the_sensor():
    y, x = np.mgrid[:41, :41] - 20
    truth = np.exp(-(y**2) / 8 - x**2 / 50)
    Path("shots").mkdir()
    (exif := Image.Exif())[0x0112] = 6
    shot = linear_to_srgb(torch.from_numpy(0.8 * truth)).numpy()
    Image.fromarray(np.uint8(255 * shot + 0.5)).save("shots/1.jpg", quality=100, exif=exif)
    assert np.abs(udctoolbox.psf("shots", size=41)[..., 1] - truth / truth.sum()).sum() < 0.03
