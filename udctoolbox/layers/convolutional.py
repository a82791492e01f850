"""The convolutional pieces that the baselines share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import Residual, start_near_zero


class DilatedConv(nn.Conv2d):
    """A convolution whose input gets channels of zeros, up to a multiple of 16, in a CPU's bfloat16 training.

    With other counts, oneDNN's gradient of a dilated kernel is wrong or crashes (torch 2.14, AVX-512).
    """

    def _conv_forward(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        reduced = features.is_cpu and (torch.is_autocast_enabled("cpu") or features.dtype == torch.bfloat16)
        missing = -self.in_channels % 16 if self.groups == 1 and self.dilation != (1, 1) else 0
        if missing and reduced and torch.is_grad_enabled():
            features, weight = (F.pad(tensor, (0, 0, 0, 0, 0, missing)) for tensor in (features, weight))
        return super()._conv_forward(features, weight, bias)


def conv(inputs: int, outputs: int, size: int = 3, *, dilation: int = 1, **options: Any) -> nn.Conv2d:
    """A convolution that keeps the size, apart from any ``stride`` among ``nn.Conv2d``'s options."""
    kind = nn.Conv2d if dilation == 1 else DilatedConv
    return kind(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, **options)


def quiet_conv(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    """The last convolution before a residual sum, which starts near zero."""
    start_near_zero(layer := conv(inputs, outputs, size))
    return layer


class WeightNormConv(DilatedConv):
    """A convolution without bias, each of whose filters is a direction times a length (Salimans and Kingma 2016).

    It is not torch's parametrisation, under which a model cannot be pickled.
    """

    def __init__(self, inputs: int, outputs: int, size: int = 3, *, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, bias=False)
        self.length = nn.Parameter(self._norms().detach())

    def _norms(self) -> Tensor:
        return self.weight.square().sum((1, 2, 3)).sqrt()

    def forward(self, features: Tensor) -> Tensor:
        return self._conv_forward(features, self.weight * (self.length / self._norms())[:, None, None, None], None)


def leaky(slope: float = 0.2) -> nn.Module:
    return nn.LeakyReLU(slope, inplace=True)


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
