"""The physics-guided restorer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.core.replay import replayed
from udctoolbox.errors import InputError
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.physical import CameraRestorer


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.second.weight.data *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


def residual_blocks(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(width) for _ in range(depth)))


@RESTORERS.register_module()
class Guided(CameraRestorer):
    """Inverts a calibrated camera over the whole frame, then refines the result with a small U-Net.

    ``prepare`` stacks a smooth Wiener estimate with what a sharp one, and the dehazed frame, add to it. The network
    works on 2x2 cells, so it knows each pixel's Bayer phase. Untrained, it returns the smooth estimate.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        widths: Channels at 1/2, 1/4, ... of the frame's resolution.
        depths: Residual blocks at each of those, on the way down and again on the way up.
        penalties: Of the smooth and of the sharp estimate.
    """

    safe_precisions = ("fp16", "bf16")

    def __init__(
        self,
        *,
        camera: Any,
        widths: Sequence[int] = (32, 64, 96, 128),
        depths: Sequence[int] = (2, 2, 2, 1),
        penalties: Sequence[float] = (0.4, 0.05),
    ) -> None:
        super().__init__(camera)
        if not widths or len(widths) != len(depths) or not penalties or min(penalties) <= 0:
            raise InputError("Guided needs a depth for each of its widths, and at least one penalty, all positive.")
        self.penalties = tuple(penalties)
        self.multiple = self.min_size = 2 ** len(widths)
        self.stem = nn.Conv2d(4 * self.channels * (len(penalties) + 1), widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(map(residual_blocks, widths, depths))
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(map(residual_blocks, widths[:-1], depths))
        self.head = nn.Conv2d(widths[0], 4 * self.channels, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    @replayed
    def prepare(self, frame: Tensor) -> Tensor:
        estimates, dehazed = self.camera.invert(frame, self.penalties)
        smooth, *others = estimates.split(self.channels, 1)
        return torch.cat([smooth, *(other - smooth for other in (*others, dehazed))], 1)

    def forward(self, prepared: Tensor) -> Tensor:
        smooth = prepared[:, : self.channels].float()
        first = (torch.arange(prepared.shape[1], device=prepared.device) < self.channels).float()[:, None, None]
        inputs = torch.addcmul(-first, prepared, 8 - 4 * first)  # in one pass: 4 smooth - 1, and 8 times the rest
        features = self.encoders[0](
            self.stem(F.pixel_unshuffle(inputs, 2).contiguous(memory_format=torch.channels_last))
        )
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(features)
            features = encoder(down(features))
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            features = decoder(up(features).add_(skips.pop()))
        return smooth + 0.1 * F.pixel_shuffle(self.head(features), 2).float()
