"""The sensor: its colour filter, noise, saturation and converter."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.degradations.base import Degradation, per_channel
from udctoolbox.errors import InputError
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.registry import DEGRADATIONS

Pattern = Literal["RGGB", "BGGR", "GRBG", "GBRG"]


@DEGRADATIONS.register_module()
class ShotReadNoise(Degradation):
    """Gaussian noise of variance ``read_variance + shot_gain * signal``, in units of white (Zhou et al. 2021)."""

    example = dict(read_variance=1e-5, shot_gain=1e-4)

    def __init__(self, *, read_variance: float | Sequence[float], shot_gain: float | Sequence[float]) -> None:
        super().__init__()
        if min(torch.tensor(read_variance).min(), torch.tensor(shot_gain).min()) < 0:
            raise InputError("The read_variance and shot_gain of ShotReadNoise cannot be negative.")
        self.read_variance, self.shot_gain = read_variance, shot_gain

    def forward(self, image: Tensor) -> Tensor:
        read, shot = per_channel(self.read_variance, image), per_channel(self.shot_gain, image)
        deviation = torch.addcmul(read + 1e-20, shot, image.clamp(min=0)).sqrt()  # the gradient is infinite at 0
        return torch.addcmul(image, deviation, torch.randn(image.shape, dtype=image.dtype, device=image.device))


@DEGRADATIONS.register_module()
class BayerMosaic(Degradation):
    """Keeps one colour at each pixel and zeroes the other two. Put noise between this and ``Demosaic``."""

    def __init__(self, *, pattern: Pattern = "RGGB") -> None:
        super().__init__()
        self.pattern = pattern

    def forward(self, image: Tensor) -> Tensor:
        _, channels, height, width = image.shape
        if channels != 3:
            raise InputError(f"A Bayer mosaic needs RGB images, not {channels} channels.")
        block = image.new_tensor([[site == colour for site in self.pattern] for colour in "RGB"]).view(3, 2, 2)
        return image * block.repeat(1, (height + 1) // 2, (width + 1) // 2)[:, :height, :width]


@DEGRADATIONS.register_module()
class Demosaic(BayerMosaic):
    """Bilinear interpolation from the pattern's sites, which correlates the noise as in a real camera."""

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        mosaic = super().forward(pad_to_multiple(image, 1, min_size=2))
        tent, cross = [[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1, 0], [1, 4, 1], [0, 1, 0]]
        kernels = image.new_tensor([tent, cross, tent])[:, None] / 4
        # Mirroring about the border pixel keeps the pattern's phase.
        return F.conv2d(F.pad(mosaic, (1, 1, 1, 1), mode="reflect"), kernels, groups=3)[..., :height, :width]


@DEGRADATIONS.register_module()
class Clip(Degradation):
    """Saturation."""

    def __init__(self, *, low: float = 0.0, high: float = 1.0) -> None:
        super().__init__()
        self.low, self.high = low, high

    def forward(self, image: Tensor) -> Tensor:
        return image.clamp(self.low, self.high)


@DEGRADATIONS.register_module()
class Quantise(Degradation):
    """Rounds to ``bits`` between black and white. Gradients pass straight through."""

    def __init__(self, *, bits: int = 8) -> None:
        super().__init__()
        if not 1 <= bits <= 32:
            raise InputError(f"Quantise takes 1 to 32 bits, not {bits}.")
        self.levels = 2**bits - 1

    def forward(self, image: Tensor) -> Tensor:
        rounded = (image.detach() * self.levels).round_().div_(self.levels)
        return rounded + (image - image.detach()) if image.requires_grad else rounded
