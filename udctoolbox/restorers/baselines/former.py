"""The networks that model files of format 1 hold under published names, which they did not match.

They exist so that those files and their runs keep working, and ``core.migrations`` maps the names. A checkpoint lists
its optimiser's state by position, so even the order of their layers must stay.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import (
    DenseBlock,
    Hourglass,
    channel_attention,
    conv,
    leaky,
    quiet_conv,
    repeat,
    residual_block,
)
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.baselines.ecfnet import dense_block
from udctoolbox.restorers.baselines.outlined import Correction
from udctoolbox.restorers.baselines.pdcrn import DILATIONS, haar


def _dense_attention(width: int) -> DenseBlock:
    def tail(seen: int) -> nn.Module:
        return nn.Sequential(conv(seen, width, 1), channel_attention(width))

    return DenseBlock(width, width // 2, 3, lambda _: leaky(), tail)


@RESTORERS.register_module()
class DenseAttentionUNet(Correction):
    """A U-Net of dense blocks with channel attention, on the image unshuffled by 4. It is not SGDAN."""

    example = dict(width=16, depths=(1, 1, 1))

    def __init__(self, *, channels: int = 3, width: int = 48, depths: Sequence[int] = (2, 2, 2, 5, 1, 1, 1)) -> None:
        body = Hourglass(width, depths, partial(repeat, _dense_attention))
        layers = conv(16 * channels, width), body, quiet_conv(width, 16 * channels)
        super().__init__(channels, 4 * body.multiple, nn.PixelUnshuffle(4), *layers, nn.PixelShuffle(4))


@RESTORERS.register_module()
class SubpixelResidualUNet(Restorer):
    """A U-Net with residual blocks in its encoder, sub-pixel upsampling and a global residual. It is not ResUNet."""

    example = dict(width=8, levels=2, blocks=1)

    def __init__(self, *, channels: int = 3, width: int = 64, levels: int = 3, blocks: int = 4) -> None:
        super().__init__()
        if not 1 <= levels <= 12:
            raise InputError(f"levels must be from 1 to 12, not {levels}.")
        self.channels, self.multiple, self.width = channels, 1 << levels, width
        widths = [width << level for level in range(levels)]
        self.encoder = nn.ModuleList(
            nn.Sequential(conv(a, b), leaky(), repeat(self.block, b, blocks)) for a, b in pairwise((channels, *widths))
        )
        inputs = [widths[-1], *(2 * w for w in widths[:0:-1])]
        self.decoder = nn.ModuleList(
            nn.Sequential(conv(a, 2 * b), leaky(), conv(2 * b, 4 * b), leaky(), nn.PixelShuffle(2))
            for a, b in zip(inputs, widths[::-1], strict=True)
        )
        self.head = nn.Sequential(conv(2 * width, width), leaky(), quiet_conv(width, channels))

    def block(self, width: int) -> nn.Module:
        return residual_block(width)

    def forward(self, prepared: Tensor) -> Tensor:
        features, skips = prepared, []
        for level in self.encoder:
            skips.append(level(features))
            features = F.avg_pool2d(skips[-1], 2)
        for step in self.decoder:
            features = torch.cat([step(features), skips.pop()], 1)
        return prepared + self.head(features)


@RESTORERS.register_module()
class SubpixelDenseUNet(SubpixelResidualUNet):
    """SubpixelResidualUNet with dense blocks, which grow by half the first level's width. It is not RDUNet."""

    def block(self, width: int) -> nn.Module:
        return DenseBlock(width, self.width // 2, 4, lambda _: leaky(), lambda seen: conv(seen, width))


class _DilatedChain(nn.Module):
    """Convolutions of falling dilation, merged with their input and added to it at a tenth of their size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dilated = nn.Sequential(conv(width, 2 * width), leaky())
        for index, dilation in enumerate(DILATIONS):
            self.dilated.extend([conv(width if index else 2 * width, width, dilation=dilation), leaky()])
        self.merge = nn.Sequential(conv(2 * width, width, 1), leaky(), conv(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + 0.1 * self.merge(torch.cat([features, self.dilated(features)], 1))


@RESTORERS.register_module()
class HaarDilatedUNet(Restorer):
    """A U-Net of chained dilated convolutions, between a Haar transform and its inverse. It is not PDCRN."""

    multiple = 16
    example = dict(width=16)

    def __init__(self, *, channels: int = 3, width: int = 32) -> None:
        super().__init__()
        self.channels = channels
        self.stem = nn.Sequential(
            nn.PixelUnshuffle(2), conv(16 * channels, width, 5), leaky(), conv(width, width), _DilatedChain(width)
        )
        self.down = nn.ModuleList(
            nn.Sequential(conv(w, 2 * w, 5, stride=2), leaky(), _DilatedChain(2 * w)) for w in (width, 2 * width)
        )
        self.bottom = _DilatedChain(4 * width)
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * w, w, 4, stride=2, padding=1), leaky()) for w in (2 * width, width)
        )
        self.decoder = nn.ModuleList(_DilatedChain(w) for w in (2 * width, width))
        self.head = nn.Sequential(nn.PixelShuffle(2), quiet_conv(width // 4, 4 * channels))

    def forward(self, prepared: Tensor) -> Tensor:
        skips = [self.stem(haar(F.pixel_unshuffle(prepared, 2)))]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = self.bottom(skips.pop())
        for up, pyramid in zip(self.up, self.decoder, strict=True):
            features = pyramid(up(features) + skips.pop())
        return prepared + F.pixel_shuffle(haar(self.head(features)), 2)


def _rescale(features: Tensor, levels: int) -> Tensor:
    """Halve the resolution ``levels`` times, or double it if that is negative."""
    if levels < 0:
        return F.interpolate(features, scale_factor=1 << -levels, mode="bilinear")
    return F.avg_pool2d(features, 1 << levels) if levels else features


class _Injection(nn.Module):
    """Feeds the downsampled image into a coarse scale: ``features + conv(features * embed(image))``."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            conv(channels, width), nn.GELU(), conv(width, width, 1), nn.GELU(), conv(width, width)
        )
        self.merge = conv(width, width)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return features + self.merge(features * self.embed(image))


class _CrossGate(nn.Module):
    """Two depth-wise branches, each of which gates the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.Sequential(conv(width, 4 * width, 1), conv(4 * width, 4 * width, groups=4 * width))
        self.merge = conv(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.branches(features).chunk(2, 1)
        return features + self.merge(F.gelu(first) * second + F.gelu(second) * first)


class _Emission(nn.Module):
    """A coarse scale's image, and its features gated by that image."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head, self.gate, self.value = quiet_conv(width, channels), conv(channels, width), conv(width, width)

    def forward(self, features: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        image = image + self.head(features)
        return features + self.value(features) * self.gate(image).sigmoid(), image


@RESTORERS.register_module()
class CoarseToFineDenseNet(Restorer):
    """Four scales of dense blocks, each with an input, an output and fused skips. It is not ECFNet."""

    multiple = 8
    example = dict(width=4, blocks=1)

    def __init__(self, *, channels: int = 3, width: int = 24, blocks: int = 6) -> None:
        super().__init__()
        self.channels = channels
        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem, self.head = conv(channels, width), quiet_conv(width, channels)
        self.encoder, self.decoder = (nn.ModuleList(repeat(dense_block, w, blocks) for w in widths) for _ in range(2))
        self.down = nn.ModuleList(nn.Sequential(conv(a, b, stride=2), nn.GELU()) for a, b in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(b, a, 4, stride=2, padding=1), nn.GELU()) for a, b in pairwise(widths)
        )
        self.inject = nn.ModuleList(_Injection(channels, w) for w in widths[1:])
        self.emit = nn.ModuleList(_Emission(channels, w) for w in widths[1:])
        self.fuse = nn.ModuleList(
            nn.Sequential(conv(sum(widths), w, 1), nn.GELU(), _CrossGate(w) if level else conv(w, w))
            for level, w in enumerate(widths)
        )
        self.join = nn.ModuleList(conv(2 * w, w, 1) for w in widths[:-1])

    def forward(self, prepared: Tensor) -> Tensor:
        return self.pyramid(prepared)[0]

    def pyramid(self, prepared: Tensor) -> list[Tensor]:
        """The restored image at full, half, quarter and eighth size, which the task ``MultiScale`` supervises."""
        images = [_rescale(prepared, level) for level in range(4)]
        encoded = [self.encoder[0](self.stem(prepared))]
        for level, (down, inject) in enumerate(zip(self.down, self.inject, strict=True), 1):
            encoded.append(self.encoder[level](inject(down(encoded[-1]), images[level])))

        def skip(level: int) -> Tensor:
            return self.fuse[level](torch.cat([_rescale(one, level - at) for at, one in enumerate(encoded)], 1))

        features = skip(3)
        for level in (3, 2, 1):
            features, images[level] = self.emit[level - 1](self.decoder[level](features), images[level])
            features = self.join[level - 1](torch.cat([self.up[level - 1](features), skip(level - 1)], 1))
        return [prepared + self.head(self.decoder[0](features)), *images[1:]]
