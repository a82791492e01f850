"""NAFNet: Chen, Chu, Zhang and Sun, "Simple Baselines for Image Restoration", ECCV 2022."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from udctoolbox.layers.basic import ChannelNorm
from udctoolbox.layers.convolutional import ChannelGate, Hourglass, conv, quiet_conv, repeat
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


class SimpleGate(nn.Module):
    """The product of the two halves of the channels, in place of an activation."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.mul(*features.chunk(2, 1))


class NAFBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            ChannelNorm(width, eps=1e-6),
            conv(width, 2 * width, 1),
            conv(2 * width, 2 * width, groups=2 * width),
            SimpleGate(),
            ChannelGate(conv(width, width, 1)),  # simplified channel attention
            conv(width, width, 1),
        )
        self.feed_forward = nn.Sequential(
            ChannelNorm(width, eps=1e-6), conv(width, 2 * width, 1), SimpleGate(), conv(width, width, 1)
        )
        self.beta, self.gamma = (nn.Parameter(torch.zeros(width, 1, 1)) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.mix(features) * self.beta
        return features + self.feed_forward(features) * self.gamma


@RESTORERS.register_module()
class NAFNet(Restorer):
    """A U-Net of gated blocks without activation functions (Chen et al. 2022)."""

    example = dict(width=8, depths=(1, 1, 1))

    def __init__(
        self, *, channels: int = 3, width: int = 32, depths: Sequence[int] = (2, 2, 4, 8, 12, 2, 2, 2, 2)
    ) -> None:
        super().__init__()
        body = Hourglass(width, depths, partial(repeat, NAFBlock))
        self.channels, self.multiple = channels, body.multiple
        self.layers = nn.Sequential(conv(channels, width), body, quiet_conv(width, channels))

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.layers(prepared)
