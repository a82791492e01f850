"""After ECFNet, the coarse-to-fine network that won the MIPI 2022 challenge."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.layers.convolutional import DenseBlock, conv, quiet_conv, repeat
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


def _block(width: int) -> DenseBlock:
    return DenseBlock(width, width, 3, lambda _: nn.GELU(), lambda seen: conv(seen, width, 1))


def _rescale(features: Tensor, levels: int) -> Tensor:
    """Halve the resolution ``levels`` times, or double it if that is negative."""
    if levels < 0:
        return F.interpolate(features, scale_factor=1 << -levels, mode="bilinear")
    return F.avg_pool2d(features, 1 << levels) if levels else features


class Injection(nn.Module):
    """Feeds the downsampled image into a coarse scale: ``features + conv(features * embed(image))``."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            conv(channels, width), nn.GELU(), conv(width, width, 1), nn.GELU(), conv(width, width)
        )
        self.merge = conv(width, width)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        return features + self.merge(features * self.embed(image))


class CrossGate(nn.Module):
    """Two depth-wise branches, each of which gates the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.Sequential(conv(width, 4 * width, 1), conv(4 * width, 4 * width, groups=4 * width))
        self.merge = conv(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.branches(features).chunk(2, 1)
        return features + self.merge(F.gelu(first) * second + F.gelu(second) * first)


class Emission(nn.Module):
    """A coarse scale's image, and its features gated by that image."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head, self.gate, self.value = quiet_conv(width, channels), conv(channels, width), conv(width, width)

    def forward(self, features: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        image = image + self.head(features)
        return features + self.value(features) * self.gate(image).sigmoid(), image


@RESTORERS.register_module()
class ECFNet(Restorer):
    """After the MIPI 2022 winner: four scales of dense blocks, each with an input, an output and fused skips."""

    multiple = 8
    example = dict(width=4, blocks=1)

    def __init__(self, *, channels: int = 3, width: int = 24, blocks: int = 6) -> None:
        super().__init__()
        self.channels = channels
        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem, self.head = conv(channels, width), quiet_conv(width, channels)
        self.encoder, self.decoder = (nn.ModuleList(repeat(_block, w, blocks) for w in widths) for _ in range(2))
        self.down = nn.ModuleList(nn.Sequential(conv(a, b, stride=2), nn.GELU()) for a, b in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(b, a, 4, stride=2, padding=1), nn.GELU()) for a, b in pairwise(widths)
        )
        self.inject = nn.ModuleList(Injection(channels, w) for w in widths[1:])
        self.emit = nn.ModuleList(Emission(channels, w) for w in widths[1:])
        self.fuse = nn.ModuleList(
            nn.Sequential(conv(sum(widths), w, 1), nn.GELU(), CrossGate(w) if level else conv(w, w))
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
