"""The plain U-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
    )


class PlainUNet(nn.Module):
    """Two 3x3 convolutions a level, max-pooling down, bilinear upsampling and concatenation up, a 1x1 output."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.encoder = nn.ModuleList(double_conv(a, b) for a, b in pairwise((inputs, *widths)))
        self.decoder = nn.ModuleList(double_conv(a + b, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.encoder:
            skips.append(level(F.max_pool2d(skips[-1], 2) if skips else features))
        features = skips.pop()
        for level in self.decoder:
            features = level(torch.cat([F.interpolate(features, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return self.head(features)
