"""ResUNet and RDUNet: Yang, Liu, Tang and Ku, "Residual and Dense UNet for Under-display Camera Restoration",
ECCV Workshops 2020."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import DenseBlock, conv, leaky, repeat, residual_block
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

Widths = Sequence[tuple[int, ...]]
"""In units of the first level's width: the outputs of the bottom's three convolutions, then of each step's two."""

_LAST_STEPS = ((8, 8), (4, 4), (2, 2))
_RESIDUAL: dict[int, Widths] = {
    3: ((4, 4, 4), *_LAST_STEPS),
    4: ((4, 4, 4), (8, 8), *_LAST_STEPS),
    5: ((8, 8, 4), (8, 8), (8, 8), (4, 4), (4, 4), (2, 2)),
}
_DENSE: dict[int, Widths] = {
    3: ((4, 4, 4), *_LAST_STEPS),
    4: ((8, 8, 4), (8, 8), *_LAST_STEPS),
    5: ((8, 8, 8), (12, 8), (12, 8), (4, 4), (4, 4), (2, 2)),
}


class _UNet(Restorer):
    """Blocks in the encoder alone, sub-pixel upsampling, and no global residual."""

    example = dict(width=8, levels=3, blocks=1)

    def __init__(
        self, channels: int, width: int, plan: Widths, block: Callable[[int], nn.Module], blocks: int | None
    ) -> None:
        super().__init__()
        if width % 2:
            raise InputError(f"{type(self).__name__}'s width must be even, not {width}.")
        (a, b, c), *steps = ([width * unit for unit in row] for row in plan)
        widths = [width << level for level in range(len(steps))]
        self.channels, self.multiple = channels, 1 << len(widths)
        count = (4 if len(widths) == 3 else 2) if blocks is None else blocks
        self.encoder = nn.ModuleList(
            nn.Sequential(conv(inputs, w), leaky(0.1), repeat(block, w, count))
            for inputs, w in pairwise((channels, *widths))
        )
        self.bottom = nn.ModuleList(
            [nn.Sequential(conv(widths[-1], a), leaky(0.1)), nn.Sequential(conv(a, b), conv(b, c))]
        )
        self.decoder, inputs = nn.ModuleList(), a + c
        for (middle, last), skip in zip(steps, widths[::-1], strict=True):
            layers = conv(inputs, middle), leaky(0.1), conv(middle, last), nn.PixelShuffle(2), leaky(0.1)
            self.decoder.append(nn.Sequential(*layers))
            inputs = skip + last // 4
        self.head = nn.Sequential(conv(inputs, width), leaky(0.1), conv(width, channels))

    def forward(self, prepared: Tensor) -> Tensor:
        features, skips = prepared, []
        for level in self.encoder:
            skips.append(level(features))
            features = F.avg_pool2d(skips[-1], 2)
        features = self.bottom[0](features)
        features = torch.cat([features, self.bottom[1](features)], 1)
        for step in self.decoder:
            features = torch.cat([skips.pop(), step(features)], 1)
        return self.head(features)


def _residual_block(width: int) -> nn.Module:
    block = residual_block(width)
    for layer in block:
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=0.1 * (2 / (9 * width)) ** 0.5)  # a tenth of Kaiming's deviation
            nn.init.zeros_(layer.bias)
    return block


@RESTORERS.register_module()
class ResUNet(_UNet):
    """A U-Net with residual blocks in its encoder (Yang et al. 2020).

    The authors released the one of five levels. A level has four ``blocks`` if there are three levels, or else two.
    """

    def __init__(
        self, *, channels: int = 3, width: int = 64, levels: Literal[3, 4, 5] = 5, blocks: int | None = None
    ) -> None:
        super().__init__(channels, width, _RESIDUAL[levels], _residual_block, blocks)


@RESTORERS.register_module()
class RDUNet(_UNet):
    """A U-Net with residual dense blocks in its encoder (Yang et al. 2020).

    The authors do not record their number of levels. Four come nearest to the size that the MPGNet paper lists.
    """

    def __init__(
        self, *, channels: int = 3, width: int = 64, levels: Literal[3, 4, 5] = 4, blocks: int | None = None
    ) -> None:
        def block(level_width: int) -> DenseBlock:
            return DenseBlock(level_width, width // 2, 4, lambda _: leaky(), lambda seen: conv(seen, level_width))

        super().__init__(channels, width, _DENSE[levels], block, blocks)
