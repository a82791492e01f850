"""The noise estimator (Masud and Ali 2023, Section 3.2)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.layers.padding import pad_to_multiple

_DEPTH, _WIDTH = 8, 32
_LEAST = 1e-4
_FAINT = 2.5 / 255


class NoiseEstimator(nn.Module):
    """An 8-layer DnCNN and an average: the deviation (N,) that the denoiser must remove from images (N, C, H, W).

    For a noisy image that is the deviation of its white noise. A UDC frame has so little noise that, at the matching
    timestep, the denoiser could move a pixel by only a level or two. Its RMS error is estimated instead.

    It has no biases, so what it learns at one level of noise holds at the others, and no padding, so what it learns on
    small crops holds on large images.
    """

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        widths = (channels, *[_WIDTH] * (_DEPTH - 1), 2)
        self.layers = nn.ModuleList(nn.Conv2d(a, b, 3, bias=False) for a, b in pairwise(widths))
        for weight in self.parameters():
            nn.init.kaiming_normal_(weight)

    def forward(self, image: Tensor) -> Tensor:
        noise, error = self.noise_and_error(image)
        return torch.hypot(noise, error / (1 + (noise / _FAINT) ** 8))

    def noise_and_error(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The deviation of white noise, and the RMS error against the clean image if the input is a UDC frame."""
        image = pad_to_multiple(image.float(), 1, 2 * _DEPTH + 4)
        # A high-pass filter: the brightness would drown the noise in the first layer, above all in bfloat16.
        features = image[..., 1:-1, 1:-1] - 0.95 * F.avg_pool2d(image, 3, 1)
        for layer in self.layers[:-1]:
            features = layer(features).relu_()
        noise, error = (self.layers[-1](features).abs().mean((2, 3), dtype=torch.float32) + _LEAST).unbind(1)
        # Clipping hides noise: with half the values clipped, 0.58 of it is left, which is about exp(-0.5).
        return noise * ((image == 0) | (image == 1)).float().mean((1, 2, 3)).exp(), error
