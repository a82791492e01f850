"""The two networks of Zhou, Ren, Emerton, Lim and Large, "Image Restoration for Under-Display Camera", CVPR 2021."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from udctoolbox.layers.basic import Residual
from udctoolbox.layers.convolutional import conv, repeat, residual_block
from udctoolbox.layers.unet import double_conv, encode
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


@RESTORERS.register_module()
class ZhouUNet(Restorer):
    """A U-Net with two encoders: one feeds the bottleneck, the other only the skips (Zhou et al. 2021)."""

    multiple = 16
    example = dict(width=8)

    def __init__(self, *, channels: int = 3, width: int = 32) -> None:
        super().__init__()
        self.channels = channels
        widths = [width << level for level in range(5)]
        self.content = nn.ModuleList(double_conv(a, b) for a, b in pairwise((channels, *widths)))
        self.detail = nn.ModuleList(double_conv(a, b) for a, b in pairwise((channels, *widths[:-1])))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(double_conv(a, b) for a, b in pairwise(widths[::-1]))
        self.head = conv(width, channels, 1)

    def forward(self, prepared: Tensor) -> Tensor:
        features = encode(self.content, prepared)[-1]
        skips = encode(self.detail, prepared)
        for up, level in zip(self.up, self.decoder, strict=True):
            features = level(torch.cat([up(features), skips.pop()], 1))
        return self.head(features)


@RESTORERS.register_module()
class ZhouResNet(Restorer):
    """After the ResNet of Zhou et al. 2021: residual blocks at half size, then sub-pixel upsampling.

    The original takes a packed Bayer frame; here the image is packed in the same way, by a pixel unshuffle.
    """

    multiple = 2
    example = dict(width=16, blocks=2)

    def __init__(self, *, channels: int = 3, width: int = 64, blocks: int = 16) -> None:
        super().__init__()
        self.channels = channels
        self.layers = nn.Sequential(
            nn.PixelUnshuffle(2),
            conv(4 * channels, width),
            Residual(repeat(residual_block, width, blocks), conv(width, width)),
            conv(width, 4 * width),
            nn.PixelShuffle(2),
            conv(width, channels),
        )

    def forward(self, prepared: Tensor) -> Tensor:
        return self.layers(prepared)
