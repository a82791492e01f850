"""For Gaussian images the posterior is Gaussian, with a mean and a variance in closed form."""

import pytest
import torch
from torch.testing import assert_close

from udctoolbox import InputError
from udctoolbox.registry import GENERATORS, SAMPLERS
from udctoolbox.testing import GaussianDenoiser

MEAN, SPREAD = 0.4, 0.05
TIMESTEPS = torch.tensor([25, 60])


@pytest.fixture
def case():
    """A denoiser, noisy images with a deviation each, and the share of their variance that is signal."""
    denoiser = GaussianDenoiser(MEAN, SPREAD)
    noise = denoiser.deviations()[TIMESTEPS].view(-1, 1, 1, 1)
    noisy = MEAN + (SPREAD**2 + noise**2).sqrt() * torch.randn(2, 3, 64, 64)
    return denoiser, noisy, SPREAD**2 / (SPREAD**2 + noise**2)


def sample(case, **sampler):
    return SAMPLERS.build(sampler)(*case[:2], TIMESTEPS)


@pytest.mark.parametrize("sampler", [dict(type="SingleStep"), dict(type="DDIM", steps=1), dict(type="DDPM", steps=1)])
def test_one_step_gives_the_posterior_mean(case, sampler):
    _, noisy, signal = case
    assert_close(sample(case, **sampler), MEAN + signal * (noisy - MEAN))


def test_ddim_follows_the_probability_flow(case):
    _, noisy, signal = case
    slope = (sample(case, type="DDIM", steps=1000) - MEAN).std((1, 2, 3)) / (noisy - MEAN).std((1, 2, 3))
    assert_close(slope, signal.sqrt().flatten(), rtol=0.03, atol=0)


@pytest.mark.parametrize("sampler", [dict(type="DDPM"), dict(type="DDIM", eta=1.0)])
def test_ancestral_sampling_draws_from_the_posterior(case, sampler):
    _, noisy, signal = case
    error = sample(case, **sampler, steps=1000) - (MEAN + signal * (noisy - MEAN))
    assert_close(error.std((1, 2, 3)), SPREAD * (1 - signal).sqrt().flatten(), rtol=0.08, atol=0)
    assert error.mean().abs() < 1e-3 and (error * (noisy - MEAN)).mean().abs() < 0.02 * error.std() * noisy.std()


def test_timestep_is_the_one_with_twice_the_deviation():
    denoiser = GaussianDenoiser(MEAN, SPREAD)
    alpha = denoiser.alphas_cumprod[[0, 7, 400]]
    assert denoiser.timestep(((1 - alpha) / alpha).sqrt() / 2).tolist() == [0, 7, 400]


def blurring_camera(size):
    stages = dict(optics=dict(type="FittedOptics", frame_size=size, radius=2), noise=dict(type="FittedNoise"))
    camera = GENERATORS.build(dict(type="Cascade", stages=stages))
    optics = camera.stages["optics"]
    optics.core[0, :, 2, 1:4] = torch.tensor([0.1, 0.4, 0.2])
    optics.black.fill_(0.03)
    return camera, optics


def test_posterior_sampler_agrees_with_the_dense_solution():
    (camera, optics), shape, noise = blurring_camera((8, 8)), (3, 8, 8), 0.02
    matrix = optics.linear(torch.eye(192).view(-1, *shape)).flatten(1).T
    frame = optics.predict(MEAN + SPREAD * torch.randn(1, *shape)) + noise * torch.randn(1, *shape)
    covariance = (matrix.T @ matrix / noise**2 + torch.eye(192) / SPREAD**2).inverse()
    mean = MEAN + covariance @ matrix.T @ (frame.flatten() - 0.03 - MEAN * matrix.sum(1)) / noise**2
    deviation = covariance.diag().mean().sqrt().item()

    options = dict(type="Posterior", camera=camera, spread=SPREAD, mismatch=noise, start=0.2, iterations=4, steps=40)
    with torch.no_grad():
        frames = frame.expand(8, -1, -1, -1)
        error = SAMPLERS.build(options)(GaussianDenoiser(MEAN, SPREAD), frames, None).flatten(1) - mean
    assert error.var(0).mean().sqrt().item() == pytest.approx(deviation, rel=0.15)
    assert error.mean(0).square().mean().sqrt() < 1.15 * deviation / len(frames) ** 0.5


def test_posterior_sampler_refuses_other_frames_and_cameras():
    sampler = SAMPLERS.build(dict(type="Posterior", camera=blurring_camera((8, 8))[0]))
    with pytest.raises(InputError, match="calibrated at 8x8"):
        sampler(GaussianDenoiser(MEAN, SPREAD), torch.rand(1, 3, 8, 10), TIMESTEPS[:1])
    with pytest.raises(InputError, match="udctool calibrate"):
        SAMPLERS.build(dict(type="Posterior", camera=dict(type="Cascade", stages={})))
