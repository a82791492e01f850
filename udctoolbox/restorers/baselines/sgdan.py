"""SGDAN, the Self-Guided Dual Attention Network: an entry in Zhou et al., "UDC 2020 Challenge on Image Restoration of
Under-Display Camera: Methods and Results", ECCV Workshops 2020."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import InstanceNorm, Residual
from udctoolbox.layers.convolutional import ChannelGate, conv, leaky
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


class ReflectedConv(nn.Conv2d):
    """A convolution with reflect padding. Where a map is smaller than the padding, it is reflected again and again."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, *, dilation: int = 1, bias: bool = True) -> None:
        super().__init__(inputs, outputs, size, dilation=dilation, bias=bias)
        self.margin = dilation * (size // 2)

    def forward(self, features: Tensor) -> Tensor:
        if self.margin == 1:  # every map has two samples or more
            return super().forward(F.pad(features, (1, 1, 1, 1), "reflect"))
        padded = features.permute(0, 2, 3, 1)
        for axis in (1, 2):
            length, device = padded.shape[axis], features.device
            last = torch.full((), length - 1, device=device)
            positions = torch.arange(-self.margin, length + self.margin, device=device).abs() % (2 * last)
            padded = padded.index_select(axis, last - (last - positions).abs())
        return super().forward(padded.permute(0, 3, 1, 2))


def _residual_block(width: int, dilation: int) -> Residual:
    first, second = (ReflectedConv(width, width, dilation=dilation) for _ in range(2))
    return Residual(first, InstanceNorm(), leaky(), second)


class DualAttention(nn.Module):
    """A residual block whose result is weighed by position and, separately, by channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (ReflectedConv(width, width, bias=False) for _ in range(2))
        self.body = nn.Sequential(first, InstanceNorm(), leaky(), second, InstanceNorm())
        self.spatial = ReflectedConv(2, 1, 5, bias=False)
        self.channel = ChannelGate(
            conv(width, width // 8, 1, bias=False), leaky(), conv(width // 8, width, 1, bias=False), nn.Sigmoid()
        )
        self.merge = nn.Sequential(conv(2 * width, width, 1, bias=False), InstanceNorm())

    def forward(self, features: Tensor) -> Tensor:
        body = self.body(features)
        by_position = body * self.spatial(torch.stack([body.amax(1), body.mean(1)], 1)).sigmoid()
        return features + self.merge(torch.cat([by_position, self.channel(body)], 1))


class GuidedLevel(nn.Module):
    """Features of the image, unshuffled by ``factor``, that the next coarser level guides."""

    def __init__(self, channels: int, width: int, factor: int) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.PixelUnshuffle(factor), ReflectedConv(channels * factor**2, width), leaky())
        self.body = nn.Sequential(conv(width + width // 2, width, 1), InstanceNorm(), leaky(), DualAttention(width))

    def forward(self, image: Tensor, coarser: Tensor) -> Tensor:
        return self.body(torch.cat([self.entry(image), F.pixel_shuffle(coarser, 2)], 1))


class EnlargingConv(nn.Conv2d):
    """Nearest upsampling by 2, then a 3x3 convolution with reflect padding, without the enlarged features.

    Each of the four positions in a 2x2 cell has a kernel of its own, which sums the taps that fall on one sample.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    def forward(self, features: Tensor) -> Tensor:
        kernels = self.weight
        for axis in (-2, -1):
            before, centre, after = kernels.unbind(axis)
            none = torch.zeros_like(centre)
            phases = (before, centre + after, none), (none, before + centre, after)
            kernels = torch.stack([torch.stack(taps, axis) for taps in phases])
        kernels = rearrange(kernels, "column row o i y x -> (o row column) i y x")
        cells = F.conv2d(F.pad(features, (1, 1, 1, 1), "replicate"), kernels)
        assert self.bias is not None
        return F.pixel_shuffle(cells, 2) + self.bias[:, None, None]


@RESTORERS.register_module()
class SGDAN(Restorer):
    """Self-guided dual attention on the halved image, from coarse to fine, with no global residual (2020 challenge)."""

    multiple = 16
    min_size = 32  # instance normalisation needs more than one value
    example = dict(width=8)

    def __init__(self, *, channels: int = 3, width: int = 64) -> None:
        super().__init__()
        if width % 8:
            raise InputError(f"SGDAN's width must be a multiple of 8, not {width}.")
        self.channels, widest = channels, 8 * width
        self.entry = nn.Sequential(
            nn.PixelUnshuffle(8),
            *(ReflectedConv(64 * channels, widest), leaky()),
            *(ReflectedConv(widest, widest), InstanceNorm(), leaky()),
        )
        self.blocks = nn.Sequential(*(_residual_block(widest, dilation) for dilation in (1, 2, 4, 8, 16)))
        self.levels = nn.ModuleList(GuidedLevel(channels, factor * width, factor) for factor in (4, 2, 1))
        self.head = EnlargingConv(width, channels)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.02)

    def forward(self, prepared: Tensor) -> Tensor:
        # The authors halve the 8-bit image with Pillow, whose bicubic filter this is, and centre it on 128.
        half = F.interpolate(prepared, scale_factor=0.5, mode="bicubic", antialias=True).clamp(0, 1)
        image = half * (255 / 128) - 1
        features = self.blocks(self.entry(image))
        for level in self.levels:
            features = level(image, features)
        return (self.head(features).tanh() + 1) / 2
