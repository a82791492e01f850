"""ECFNet: Zhu, Wang, Fu and Hu, "Enhanced Coarse-to-Fine Network for Image Restoration from Under-Display Cameras",
ECCV Workshops 2022."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import DenseBlock, conv, repeat
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


def dense_block(width: int) -> DenseBlock:
    return DenseBlock(width, width, 3, lambda _: nn.GELU(), lambda seen: conv(seen, width, 1))


def _nearest(features: Tensor, levels: int) -> Tensor:
    """Halve the resolution ``levels`` times, keeping each cell's top-left sample, or double it if that is negative."""
    return F.interpolate(features, scale_factor=2.0**-levels) if levels else features


def _activated(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU())))


class Embedding(nn.Module):
    """Features of the shrunken image."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        quarter, half = width // 4, width // 2
        self.layers = _activated(
            conv(channels, quarter), conv(quarter, half, 1), conv(half, half), conv(half, width - channels, 1)
        )
        self.join = conv(width, width, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = self.layers(image)
        return self.join(torch.cat([image.to(features.dtype), features], 1))


class GatedFusion(nn.Module):
    """Fuses the encoder's outputs at a coarse scale, through two depth-wise branches that gate each other."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        wide = 4 * inputs
        self.branches = nn.Sequential(conv(inputs, wide, 1, bias=False), conv(wide, wide, groups=wide, bias=False))
        self.merge = conv(wide, width, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        a, b = self.branches(features).chunk(2, 1)
        gated = a.sigmoid() * b
        return self.merge(torch.cat([gated, b.sigmoid() * gated], 1))  # the released code gates this, and not `a`


class Emission(nn.Module):
    """A coarse scale's image, and its features gated by that image."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head, self.gate, self.value = conv(width, channels), conv(channels, width), _activated(conv(width, width))

    def forward(self, features: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        image = image + self.head(features)
        return features + self.value(features) * self.gate(image).sigmoid(), image


@RESTORERS.register_module()
class ECFNet(Restorer):
    """Four scales of dense blocks, each with an input, an output and fused skips (Zhu et al. 2022, MIPI's winner)."""

    multiple = 8
    example = dict(width=4, blocks=1)

    def __init__(self, *, channels: int = 3, width: int = 24, blocks: int = 6) -> None:
        super().__init__()
        if width < 2 or 2 * width <= channels:
            raise InputError(f"ECFNet's width must be at least 2 and more than half its channels, not {width}.")
        self.channels = channels
        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem, self.head = _activated(conv(channels, width)), conv(width, channels)
        self.encoder, self.decoder = (nn.ModuleList(repeat(dense_block, w, blocks) for w in widths) for _ in range(2))
        self.down = nn.ModuleList(_activated(conv(a, b, stride=2)) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_activated(nn.ConvTranspose2d(b, a, 4, 2, padding=1)) for a, b in pairwise(widths))
        self.embed = nn.ModuleList(Embedding(channels, w) for w in widths[1:])
        self.merge = nn.ModuleList(conv(w, w) for w in widths[1:])
        self.fuse = nn.ModuleList([nn.Sequential(conv(sum(widths), width, 1), nn.GELU(), conv(width, width))])
        self.fuse.extend(GatedFusion(sum(widths), w) for w in widths[1:])
        self.emit = nn.ModuleList(Emission(channels, w) for w in widths[1:])
        self.join = nn.ModuleList(_activated(conv(2 * w, w, 1)) for w in widths[:-1])

    def forward(self, prepared: Tensor) -> Tensor:
        return self.pyramid(prepared)[-1]

    def pyramid(self, prepared: Tensor) -> list[Tensor]:
        """The restored image at an eighth, a quarter, half and full size, which the task ``MultiScale`` supervises."""
        images = [_nearest(prepared, level) for level in range(4)]
        encoded = [self.encoder[0](self.stem(prepared))]
        for level, (down, embed, merge) in enumerate(zip(self.down, self.embed, self.merge, strict=True), 1):
            features = down(encoded[-1])
            encoded.append(self.encoder[level](features + merge(features * embed(images[level]))))

        def skip(level: int) -> Tensor:
            return self.fuse[level](torch.cat([_nearest(one, level - at) for at, one in enumerate(encoded)], 1))

        features = skip(3)
        for level in (3, 2, 1):
            features, images[level] = self.emit[level - 1](self.decoder[level](features), images[level])
            features = self.join[level - 1](torch.cat([self.up[level - 1](features), skip(level - 1)], 1))
        return [*images[:0:-1], prepared + self.head(self.decoder[0](features))]
