import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import udctoolbox
from udctoolbox.degradations.blur import PSFBlur
from udctoolbox.degradations.learned import LearnedNoise
from udctoolbox.degradations.light import ExpandHighlights, Shading
from udctoolbox.degradations.sensor import BayerMosaic, Demosaic, Quantise, ShotReadNoise
from udctoolbox.testing import check

sides = st.integers(1, 24)


@given(sides, sides, sides, sides, st.sampled_from([("mirror", "reflect"), ("zeros", "constant")]))
def test_blur_is_scipys_convolution_even_for_a_psf_larger_than_the_frame(height, width, rows, columns, modes):
    rng = np.random.default_rng(height + rows)
    image, psf = rng.random((height, width)), rng.random((rows, columns))
    padded = np.pad(image, 24, "symmetric" if modes[0] == "mirror" else "constant")
    expected = ndimage.convolve(padded, psf / psf.sum())[24:-24, 24:-24]
    blurred = PSFBlur(psf=psf, border=modes[0])(torch.from_numpy(image).float()[None, None])
    assert np.allclose(blurred[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("grid", [(1, 1), (2, 3)])
def test_blur_conserves_energy(grid):
    image = torch.zeros(2, 3, 40, 50)
    image[..., 5:-5, 5:-5] = torch.rand(2, 3, 30, 40)
    blurred = PSFBlur(psf=torch.rand(*grid, 9, 9, 3) ** 4)(image)
    torch.testing.assert_close(blurred.sum((2, 3)), image.sum((2, 3)))


def test_the_adjoint_of_blur_is_blur_by_the_flipped_psf():
    psf, x, y = torch.rand(9, 31, 3), torch.randn(1, 3, 20, 24), torch.randn(1, 3, 20, 24)
    forward, adjoint = PSFBlur(psf=psf, border="zeros"), PSFBlur(psf=psf.flip(0, 1), border="zeros")
    torch.testing.assert_close((forward(x) * y).sum(), (x * adjoint(y)).sum())
    torch.testing.assert_close(torch.autograd.grad(forward(x.requires_grad_()), x, y)[0], adjoint(y))


def test_each_corner_has_its_own_psf():
    grid = torch.zeros(1, 2, 3, 3, 1)
    grid[0, 0, 0, 1] = grid[0, 1, 2, 1] = 1  # up at the left edge, down at the right
    image = torch.zeros(1, 1, 7, 9)
    image[..., 3, (0, -1)] = 1
    assert (PSFBlur(psf=grid)(image)[0, 0] > 0.5).nonzero().tolist() == [[2, 0], [4, 8]]


@pytest.mark.parametrize("signal", [0.0, 0.1, 0.8])
def test_noise_has_the_set_variance(signal):
    noisy = ShotReadNoise(read_variance=(1e-5, 2e-5, 4e-5), shot_gain=3e-4)(torch.full((1, 3, 200, 200), signal))
    expected = torch.tensor([1e-5, 2e-5, 4e-5]) + 3e-4 * signal
    torch.testing.assert_close(noisy.var((0, 2, 3)), expected, rtol=0.03, atol=0)


def lit(value):
    scene = torch.full((1, 3, 129, 129), 0.01)
    scene[..., 62:67, 62:67] = value
    return scene


def flare(image):
    away = torch.ones(129, 129, dtype=torch.bool)
    away[54:75, 54:75] = False
    return image[..., away].max().item()


def test_a_source_at_500_flares_and_one_at_1_does_not():
    camera = udctoolbox.load("synth")
    assert flare(camera(lit(500))) > 1 and flare(camera(lit(1))) < 0.1
    assert flare(camera(ExpandHighlights()(lit(1)))) > 1


def test_a_white_sky_is_not_a_lamp():
    scene = torch.full((1, 3, 200, 200), 0.3)
    scene[..., :100, :100] = 1
    torch.testing.assert_close(ExpandHighlights()(scene), scene)


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
def test_demosaicing_restores_a_ramp_and_keeps_the_samples(pattern):
    ramp = torch.rand(1, 3, 1, 1) + 0.01 * torch.arange(9.0)[:, None] + 0.02 * torch.arange(12.0)
    mosaic = BayerMosaic(pattern=pattern)(ramp)
    assert "".join("RGB"[c] for c in mosaic[0, :, :2, :2].argmax(0).flatten()) == pattern
    torch.testing.assert_close(Demosaic(pattern=pattern)(mosaic)[..., 1:-1, 1:-1], ramp[..., 1:-1, 1:-1])


def test_shading_and_quantisation():
    shaded = Shading(corner_gain=0.6)(torch.ones(1, 3, 9, 15))
    assert (shaded[0, 0, 4, 7].item(), shaded[0, 0, 0, -1].item()) == pytest.approx((1, 0.6))
    assert Quantise(bits=2)(torch.linspace(0, 1, 50)).unique().tolist() == pytest.approx([0, 1 / 3, 2 / 3, 1])


@pytest.mark.parametrize("branch", ["independent", "dependent", "quantisation"])
def test_each_learned_noise_is_random_and_gets_gradients(branch):
    noise = LearnedNoise(**dict(independent=False, dependent=False, quantisation=False) | {branch: True}).eval()
    image = torch.rand(1, 3, 16, 16)
    first, second = noise(image), noise(image)
    assert (first - second).std() > 1e-3
    (first - image).square().mean().backward()
    assert all(parameter.grad.any() for parameter in noise.parameters())


def test_a_panels_far_light_survives_a_model_file():
    blur = dict(type="PSFBlur", psf=dict(mask="pentile", size=17, aperture_mm=1))
    check("generator", "Cascade", stages=dict(blur=blur))
