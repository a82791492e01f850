"""The plain U-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.layers.convolutional import conv


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs), nn.ReLU(inplace=True), conv(outputs, outputs), nn.ReLU(inplace=True))


def encode(levels: nn.ModuleList, features: Tensor) -> list[Tensor]:
    """Each level's output, with max-pooling between the levels."""
    return [features := level(F.max_pool2d(features, 2) if index else features) for index, level in enumerate(levels)]


class PlainUNet(nn.Module):
    """Two 3x3 convolutions a level, max-pooling down, bilinear upsampling and concatenation up, a 1x1 output."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.encoder = nn.ModuleList(double_conv(a, b) for a, b in pairwise((inputs, *widths)))
        self.decoder = nn.ModuleList(double_conv(a + b, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        *skips, features = encode(self.encoder, features)
        for level in self.decoder:
            features = level(torch.cat([F.interpolate(features, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return self.head(features)
