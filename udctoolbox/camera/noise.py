"""The sensor of a calibrated camera."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.core.replay import replayed
from udctoolbox.degradations.base import Degradation
from udctoolbox.registry import DEGRADATIONS

REACH = 2
"""Noise is correlated over this many 2x2 Bayer blocks each way."""


@DEGRADATIONS.register_module()
class FittedNoise(Degradation):
    """Signal-dependent, demosaiced noise and hot pixels as ``udctool calibrate`` fits them; then clipping and rounding.

    A *site* is one channel at one position of a Bayer block. White noise is filtered from sites to sites, which gives
    each Bayer phase its own deviation and correlates neighbours and channels without knowing the demosaicing method.

    Args:
        peak: The value at which the sensor clips.
        levels: The number of steps from black to white, or 0 for no rounding.
        jitter: The relative deviation of the noise's strength from frame to frame.
    """

    curve: Tensor
    """(C, knots): the variance at each of ``knots()``."""
    correlation: Tensor
    """(sites, sites, side, side): the filter, with a mean output variance of one."""
    misfit: Tensor
    """The variance of the calibration's residual over that of the noise. The inverse treats the excess as noise."""
    hot_rate: Tensor
    """(sites,): the chance of being hot."""
    hot_height: Tensor
    """Evenly spaced quantiles of what a hot pixel adds."""
    hot_footprint: Tensor
    """The filter that spreads a hot pixel over its neighbours."""

    def __init__(self, *, channels: int = 3, peak: float = 1.0, levels: int = 255, jitter: float = 0.1) -> None:
        super().__init__()
        self.peak, self.levels, self.jitter = peak, levels, jitter
        unchanged = F.pad(torch.eye(4 * channels)[:, :, None, None], (REACH,) * 4)
        self.register_buffer("curve", torch.zeros(channels, 24))
        self.register_buffer("correlation", unchanged)
        self.register_buffer("misfit", torch.ones(()))
        self.register_buffer("hot_rate", torch.zeros(4 * channels))
        self.register_buffer("hot_height", torch.zeros(32))
        self.register_buffer("hot_footprint", unchanged.clone())

    def knots(self) -> Tensor:
        """The signal levels of ``curve``, closer together in the dark."""
        return torch.linspace(0, 1, self.curve.shape[1], device=self.curve.device).square() * self.peak

    def position(self, signal: Tensor) -> Tensor:
        """Where a signal lies among the knots, as a fractional index."""
        return (signal / self.peak).clamp(0, 1).sqrt() * (self.curve.shape[1] - 1)

    def variance(self, signal: Tensor) -> Tensor:
        """The variance before rounding for a noise-free signal (N, C, H, W), averaged over the Bayer phases."""
        channels, knots = self.curve.shape
        position = self.position(signal)
        below = position.floor().clamp_(max=knots - 2)
        index = below.int().add_(knots * torch.arange(channels, device=signal.device, dtype=torch.int32)[:, None, None])
        low, high = (_look_up(self.curve.flatten()[start:], index) for start in (0, 1))
        return torch.addcmul(low, high - low, position - below)

    @replayed
    def forward(self, image: Tensor) -> Tensor:
        count, _, height, width = image.shape
        shape = (count, len(self.hot_rate), -(-height // 2) + 2 * REACH, -(-width // 2) + 2 * REACH)

        def spread(sites: Tensor, kernel: Tensor) -> Tensor:
            return F.pixel_shuffle(F.conv2d(sites, kernel), 2)[..., :height, :width]

        with torch.autocast(image.device.type, enabled=False):
            noise = spread(torch.randn(shape, device=image.device), self.correlation)
            noise = noise * self.variance(image.detach().contiguous()).sqrt()
            noise *= (self.jitter * torch.randn(count, 1, 1, 1, device=image.device)).exp()
            # One uniform draw u for each site: it is hot if u < rate, and u / rate is then the quantile of its height.
            rank = torch.rand(shape, device=image.device) / self.hot_rate[:, None, None].clamp(min=1e-20)
            heights = _look_up(F.pad(self.hot_height, (0, 1)), rank.clamp_(max=1).mul_(len(self.hot_height)).int())
            image = (image + noise).add_(spread(heights, self.hot_footprint)).clamp(0, self.peak)
        rounded = (image * self.levels).round_().div_(self.levels) if self.levels else image
        return rounded.detach() + (image - image.detach()) if image.requires_grad else rounded  # straight through


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """``table[index]``, several times as fast."""
    return table.index_select(0, index.flatten()).view(index.shape)
