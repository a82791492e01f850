"""Plain convolutional students for distillation."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import start_near_zero
from udctoolbox.layers.unet import PlainUNet
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


def _unet(channels: int, widths: Sequence[int]) -> PlainUNet:
    if not widths or min(widths) < 1:
        raise InputError(f"A U-Net's widths must be positive, one for each level, not {widths!r}.")
    unet = PlainUNet(channels, channels, widths)
    for layer in unet.modules():
        if isinstance(layer, nn.Conv2d):  # with no normalisation, PyTorch's default lets the signal fade
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return unet


@RESTORERS.register_module()
class StudentUNet(Restorer):
    """The plain U-Net that Masud and Ali (2023) distil Restormer into.

    With ``residual`` it adds its input to its output, which the paper's does not, and so starts from that image.
    """

    example = dict(widths=(4, 8, 8, 8))

    def __init__(
        self, *, channels: int = 3, widths: Sequence[int] = (64, 128, 256, 512), residual: bool = False
    ) -> None:
        super().__init__()
        self.channels, self.residual = channels, residual
        self.unet = _unet(channels, widths)
        self.multiple = self.unet.multiple
        if residual:
            start_near_zero(self.unet.head)

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.unet(prepared) if self.residual else self.unet(prepared)


@RESTORERS.register_module()
class PhoneUNet(Restorer):
    """A residual U-Net of 0.27 M parameters on 2x2 blocks, made of operators that mobile runtimes have."""

    example = dict(widths=(4, 8, 8))

    def __init__(self, *, channels: int = 3, widths: Sequence[int] = (32, 48, 88)) -> None:
        super().__init__()
        self.channels = channels
        self.unet = _unet(4 * channels, widths)
        self.multiple = 2 * self.unet.multiple
        start_near_zero(self.unet.head)

    def forward(self, prepared: Tensor) -> Tensor:
        correction = self.unet(F.pixel_unshuffle(4 * prepared - 1, 2))
        return prepared + 0.25 * F.pixel_shuffle(correction, 2)
