"""Networks of our own design that follow the outline of a published one. Their names describe their layers."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.layers.convolutional import (
    DenseBlock,
    Hourglass,
    SpatialAttention,
    channel_attention,
    conv,
    leaky,
    quiet_conv,
    repeat,
    residual_block,
)
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


class Correction(Restorer):
    """Adds to the image what a sequence of layers makes of it."""

    def __init__(self, channels: int, multiple: int, *layers: nn.Module) -> None:
        super().__init__()
        self.channels, self.multiple, self.layers = channels, multiple, nn.Sequential(*layers)

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.layers(prepared)


class DualResidual(nn.Module):
    """Blocks with two residual streams: the usual one, and one that links the middles of all blocks."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.first = nn.ModuleList(
            nn.Sequential(residual_block(width), conv(width, width, dilation=2)) for _ in range(depth)
        )
        self.second = nn.ModuleList(nn.Sequential(channel_attention(width), conv(width, width)) for _ in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        middle = torch.zeros_like(features)
        for first, second in zip(self.first, self.second, strict=True):
            middle = F.relu(middle + first(features))
            features = features + 0.1 * second(middle)
        return features


@RESTORERS.register_module()
class DualResidualUNet(Correction):
    """A U-Net of dual residual blocks with channel attention, after an outline of DRANet (Nie et al. 2020)."""

    example = dict(width=8, depths=(1, 2, 1))

    def __init__(self, *, channels: int = 3, width: int = 64, depths: Sequence[int] = (1, 1, 2, 7, 2, 1, 1)) -> None:
        body = Hourglass(width, depths, DualResidual)
        super().__init__(channels, body.multiple, conv(channels, width), body, quiet_conv(width, channels))


class _TwoBranches(nn.Module):
    """An encoder and decoder of dense residual modules (DRM), beside channel and spatial attention on the image."""

    def __init__(self, channels: int, width: int, depths: Sequence[int], *, batch_norm: bool) -> None:
        super().__init__()

        def after(growth: int) -> nn.Module:
            return nn.Sequential(nn.BatchNorm2d(growth), leaky()) if batch_norm else leaky()

        def drm(width: int) -> DenseBlock:
            return DenseBlock(width, width // 2, 3, after, lambda seen: conv(seen, width, 1))

        body = Hourglass(width, depths, partial(repeat, drm))
        self.multiple = body.multiple
        self.base = nn.Sequential(conv(channels, width), body)
        self.attention = nn.Sequential(conv(channels, width), leaky(), channel_attention(width), SpatialAttention())
        self.merge = nn.Sequential(conv(2 * width, width), leaky())

    def forward(self, image: Tensor) -> Tensor:
        return self.merge(torch.cat([self.base(image), self.attention(image)], 1))


@RESTORERS.register_module()
class TwoBranchDenseUNet(Restorer):
    """Dense residual modules beside an attention branch, after an outline of DRM-UDCNet (Conde et al. 2022)."""

    example = dict(width=8, depths=(1, 1, 1))

    def __init__(self, *, channels: int = 3, width: int = 32, depths: Sequence[int] = (3, 4, 5, 4, 3)) -> None:
        super().__init__()
        self.body = _TwoBranches(channels, width, depths, batch_norm=True)
        self.channels, self.multiple = channels, self.body.multiple
        self.min_size = 2 * self.multiple  # BatchNorm needs more than one value
        self.head = quiet_conv(width, channels)

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.head(self.body(prepared))


@RESTORERS.register_module()
class TwoBranchDenseUNetLite(Correction):
    """TwoBranchDenseUNet at half size and without BatchNorm, after an outline of LUDCNet (Conde et al. 2022)."""

    example = dict(width=8, depths=(1, 1, 1))

    def __init__(self, *, channels: int = 3, width: int = 16, depths: Sequence[int] = (1, 2, 2, 1, 1)) -> None:
        body = _TwoBranches(4 * channels, width, depths, batch_norm=False)
        head = quiet_conv(width, 4 * channels)
        super().__init__(channels, 2 * body.multiple, nn.PixelUnshuffle(2), body, head, nn.PixelShuffle(2))
