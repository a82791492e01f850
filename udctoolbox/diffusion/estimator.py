"""The noise estimator (Masud and Ali 2023, Section 3.2)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.blocks.padding import pad_to_multiple

_DEPTH, _WIDTH = 8, 32
_LEAST = 1e-4


class NoiseEstimator(nn.Module):
    """An 8-layer DnCNN and an average: the deviation (N,) of each image (N, C, H, W) from its clean one.

    It has no biases, so what it learns at one level of noise holds at the others, and no padding, so what it learns on
    small crops holds on large images.
    """

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        widths = (channels, *[_WIDTH] * (_DEPTH - 1), 1)
        self.layers = nn.ModuleList(nn.Conv2d(a, b, 3, bias=False) for a, b in pairwise(widths))
        for weight in self.parameters():
            nn.init.kaiming_normal_(weight)

    def forward(self, image: Tensor) -> Tensor:
        image = pad_to_multiple(image.float(), 1, 2 * _DEPTH + 4)
        # Noise is faint beside the brightness, which would drown it in the first layer and in bfloat16.
        features = image[..., 1:-1, 1:-1] - 0.95 * F.avg_pool2d(image, 3, 1)
        for layer in self.layers[:-1]:
            features = layer(features).relu_()
        deviation = self.layers[-1](features).abs().mean((1, 2, 3), dtype=torch.float32)
        # Clipping hides noise: with half the values clipped, 0.58 of it is left, which is about exp(-0.5).
        return deviation * ((image == 0) | (image == 1)).float().mean((1, 2, 3)).exp() + _LEAST
