"""The interfaces of a denoiser and of a sampler."""

from torch import Tensor, nn

from udctoolbox.core.component import Component
from udctoolbox.registry import SAMPLERS


class Denoiser(nn.Module):
    """Predicts ``x_0`` from ``x_t = sqrt(abar_t) x_0 + sqrt(1 - abar_t) noise``, where ``x_0 = 2 image - 1``.

    Samples are (N, C, H, W) of any size. Timesteps and deviations are (N,): each image has its own.
    """

    alphas_cumprod: Tensor

    def __init__(self, alphas_cumprod: Tensor) -> None:
        super().__init__()
        self.register_buffer("alphas_cumprod", alphas_cumprod)

    def deviations(self) -> Tensor:
        """The noise of each timestep, on the scale of an image from 0 to 1."""
        return (1 / self.alphas_cumprod - 1).sqrt() / 2

    def timestep(self, deviation: Tensor) -> Tensor:
        """The timesteps whose noise is nearest."""
        return (self.deviations() - deviation[:, None]).abs().argmin(1)

    def embed(self, noisy: Tensor, timestep: Tensor) -> Tensor:
        """Images that have their timestep's noise in them already, as ``x_t``."""
        return self.alphas_cumprod[timestep].sqrt().view(-1, 1, 1, 1) * (2 * noisy - 1)

    def denoise(self, noisy: Tensor, timestep: Tensor) -> Tensor:
        """One pass from images to images."""
        return (self(self.embed(noisy, timestep), timestep) + 1) / 2

    def forward(self, sample: Tensor, timestep: Tensor) -> Tensor:
        raise NotImplementedError


class Sampler(Component):
    """Turns degraded images (N, C, H, W) into clean ones with a denoiser. Both run from 0 to 1.

    ``timestep`` is the estimator's, one for each image. Random numbers come from torch's global generator.
    """

    registry = SAMPLERS
    frame_size: tuple[int, int] | None = None
    """If set, the sampler is given whole frames of this size. Otherwise it is given tiles."""

    def forward(self, denoiser: Denoiser, degraded: Tensor, timestep: Tensor) -> Tensor:
        raise NotImplementedError
