"""After Yang, Liu, Tang and Ku, "Residual and Dense UNet for Under-Display Camera Restoration", ECCV Workshops 2020."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import DenseBlock, conv, leaky, quiet_conv, repeat, residual_block
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


@RESTORERS.register_module()
class ResUNet(Restorer):
    """After Yang et al. 2020: a U-Net with residual blocks in its encoder and sub-pixel upsampling."""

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
class RDUNet(ResUNet):
    """After Yang et al. 2020: ResUNet with dense blocks, which grow by half the first level's width."""

    def block(self, width: int) -> nn.Module:
        return DenseBlock(width, self.width // 2, 4, lambda _: leaky(), lambda seen: conv(seen, width))
