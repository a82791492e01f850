"""PDCRN: the pyramidal dilated convolutional network that won the 2020 challenge's P-OLED track."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.layers.convolutional import conv, leaky, quiet_conv
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

_DILATIONS = (3, 2, 1, 1, 1, 1)


def haar(blocks: Tensor) -> Tensor:
    """The orthonormal Haar transform of pixel-unshuffled 2x2 blocks. It is its own inverse."""
    a, b, c, d = blocks.unflatten(1, (-1, 4)).unbind(2)
    return torch.stack([a + b + c + d, a - b + c - d, a + b - c - d, a - b - c + d], 2).flatten(1, 2) / 2


class Pyramid(nn.Module):
    """Convolutions of falling dilation, merged with their input and added to it at a tenth of their size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dilated = nn.Sequential(conv(width, 2 * width), leaky())
        for index, dilation in enumerate(_DILATIONS):
            self.dilated.extend([conv(width if index else 2 * width, width, dilation=dilation), leaky()])
        self.merge = nn.Sequential(conv(2 * width, width, 1), leaky(), conv(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + 0.1 * self.merge(torch.cat([features, self.dilated(features)], 1))


@RESTORERS.register_module()
class PDCRN(Restorer):
    """An encoder and decoder of dilated pyramids, between a Haar transform and its inverse (2020 challenge)."""

    multiple = 16
    example = dict(width=16)

    def __init__(self, *, channels: int = 3, width: int = 32) -> None:
        super().__init__()
        self.channels = channels
        self.stem = nn.Sequential(
            nn.PixelUnshuffle(2), conv(16 * channels, width, 5), leaky(), conv(width, width), Pyramid(width)
        )
        self.down = nn.ModuleList(
            nn.Sequential(conv(w, 2 * w, 5, stride=2), leaky(), Pyramid(2 * w)) for w in (width, 2 * width)
        )
        self.bottom = Pyramid(4 * width)
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * w, w, 4, stride=2, padding=1), leaky()) for w in (2 * width, width)
        )
        self.decoder = nn.ModuleList(Pyramid(w) for w in (2 * width, width))
        self.head = nn.Sequential(nn.PixelShuffle(2), quiet_conv(width // 4, 4 * channels))

    def forward(self, prepared: Tensor) -> Tensor:
        skips = [self.stem(haar(F.pixel_unshuffle(prepared, 2)))]
        for down in self.down:
            skips.append(down(skips[-1]))
        features = self.bottom(skips.pop())
        for up, pyramid in zip(self.up, self.decoder, strict=True):
            features = pyramid(up(features) + skips.pop())
        return prepared + F.pixel_shuffle(haar(self.head(features)), 2)
