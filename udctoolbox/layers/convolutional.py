"""The convolutional pieces that the baselines share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import Residual, start_near_zero


def conv(inputs: int, outputs: int, size: int = 3, *, dilation: int = 1, **options: Any) -> nn.Conv2d:
    """A convolution that keeps the size, apart from any ``stride`` among ``nn.Conv2d``'s options."""
    return nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, **options)


def quiet_conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    """The last convolution before a residual sum, which starts near zero."""
    start_near_zero(layer := conv(inputs, outputs, size))
    return layer


def leaky() -> nn.Module:
    return nn.LeakyReLU(0.2, inplace=True)


def repeat(block: Callable[[int], nn.Module], width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(block(width) for _ in range(count)))


def residual_block(width: int) -> Residual:
    return Residual(conv(width, width), nn.ReLU(inplace=True), conv(width, width))


class DenseBlock(nn.Module):
    """A residual dense block: each convolution adds ``growth`` channels, and a tail maps them all back to ``width``.

    ``after(growth)`` makes each convolution's activation, and ``tail(channels)`` makes the tail.
    """

    def __init__(
        self, width: int, growth: int, layers: int, after: Callable[[int], nn.Module], tail: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(conv(width + index * growth, growth), after(growth)) for index in range(layers)
        )
        self.tail = tail(width + layers * growth)

    def forward(self, features: Tensor) -> Tensor:
        seen = features
        for layer in self.layers:
            seen = torch.cat([seen, layer(seen)], 1)
        return features + self.tail(seen)


class ChannelGate(nn.Sequential):
    """Squeeze and excitation: its layers map the channels' means, taken in float32, to a gain for each channel."""

    def forward(self, features: Tensor) -> Tensor:
        return features * super().forward(features.mean((2, 3), keepdim=True, dtype=torch.float32).to(features.dtype))


def channel_attention(width: int, reduction: int = 8) -> ChannelGate:
    hidden = max(4, width // reduction)
    return ChannelGate(conv(width, hidden, 1), nn.ReLU(), conv(hidden, width, 1), nn.Sigmoid())


class SpatialAttention(nn.Module):
    """Scales positions by a function of the mean and the maximum over channels (Woo et al. 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.score = conv(2, 1, 7)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.score(torch.stack([features.mean(1), features.amax(1)], 1)).sigmoid()


class Hourglass(nn.Module):
    """A U-Net whose width doubles at each level: 2x2 strided convolutions down, pixel shuffle up, additive skips.

    ``stage(width, depth)`` makes a level. ``depths`` runs down, through the bottom and up again.
    """

    def __init__(self, width: int, depths: Sequence[int], stage: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        if len(depths) % 2 == 0:
            raise InputError(f"depths needs an odd number of levels, down and up again, not {len(depths)}.")
        levels = len(depths) // 2
        widths = [width << level for level in range(levels + 1)]
        self.multiple = 1 << levels
        self.stages = nn.ModuleList(stage(w, depth) for w, depth in zip(widths + widths[-2::-1], depths, strict=True))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, 4 * b, 1, bias=False), nn.PixelShuffle(2)) for a, b in pairwise(widths[::-1])
        )

    def forward(self, features: Tensor) -> Tensor:
        stages, skips = iter(self.stages), []
        for down in self.down:
            skips.append(next(stages)(features))
            features = down(skips[-1])
        features = next(stages)(features)
        for up in self.up:
            features = next(stages)(up(features) + skips.pop())
        return features
