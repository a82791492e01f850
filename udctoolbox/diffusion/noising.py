"""Random training examples for the estimator and the denoiser. Values for each image have the shape (N, 1, 1, 1)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_LOWEST, _HIGHEST = 3 / 255, 64 / 255


def uniform(images: Tensor) -> Tensor:
    """A number from 0 to 1 for each image."""
    return torch.rand(len(images), 1, 1, 1, device=images.device)


def with_known_noise(clean: Tensor) -> tuple[Tensor, Tensor]:
    """Textured images with Gaussian noise, and its deviation. Half of them are clipped, as files are."""
    deviation = _noise_levels(clean)
    noisy = _textured(clean) + deviation * torch.randn_like(clean)
    return torch.where(uniform(clean) < 0.5, noisy.clamp(0, 1), noisy), deviation


def reverse_states(
    degraded: Tensor, clean: Tensor, deviation: Tensor, intermediate: float, denoising: float
) -> tuple[Tensor, Tensor]:
    """Images as the denoiser meets them during sampling, and their deviations, given those of the degraded images.

    A share ``intermediate`` lie between the two images, a share ``denoising`` are clean ones with Gaussian noise, and
    the rest are the degraded ones.
    """
    kind = uniform(clean)
    # With the deviation down to a share r, DDIM keeps r of the degradation, and DDPM r^2 with noise for the rest.
    share = torch.where(kind < intermediate, uniform(clean), 1)
    kept = share ** (1 + uniform(clean))
    noise, deviation = deviation * (share**2 - kept**2).clamp(min=0).sqrt(), deviation * share
    plain, level = kind >= 1 - denoising, _noise_levels(clean)
    kept, noise, deviation = kept * ~plain, level.where(plain, noise), level.where(plain, deviation)
    return clean + kept * (degraded - clean) + noise * torch.randn_like(clean), deviation


def _noise_levels(images: Tensor) -> Tensor:
    return _LOWEST * (uniform(images) * math.log(_HIGHEST / _LOWEST)).exp()


def _textured(clean: Tensor) -> Tensor:
    """Brighter, with grain, edges and blots. An estimator trained on smooth scenes would take these for noise."""
    count, channels, height, width = clean.shape

    def field(planes: int, cell: int) -> Tensor:
        coarse = torch.randn(count, planes, height // cell + 1, width // cell + 1, device=clean.device)
        return F.interpolate(coarse, scale_factor=cell, mode="bilinear")[..., :height, :width]

    def tint(strength: float, spread: float) -> Tensor:
        return strength * uniform(clean) ** 2 * (1 + spread * torch.randn(count, channels, 1, 1, device=clean.device))

    grain = (uniform(clean) * field(1, 1) + field(1, 2)) * tint(0.12, 0.15)
    edges = (20 * uniform(clean) * field(1, 8)).tanh() * tint(0.2, 0.6)
    blots = field(channels, 4) * tint(0.05, 0)
    return (clean.clamp(min=0) ** (1 - 0.7 * uniform(clean)) + grain + edges + blots).clamp(0, 1)
