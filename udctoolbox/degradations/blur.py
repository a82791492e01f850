"""Convolution with a point spread function of any size, by FFT."""

from itertools import product
from typing import Any, Literal

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from udctoolbox.camera.psf import make_psf
from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.layers.padding import mirrored
from udctoolbox.registry import DEGRADATIONS


@DEGRADATIONS.register_module()
class PSFBlur(Degradation):
    """Blur by a PSF, or by a grid of PSFs that are blended across the frame.

    ``psf`` is a .npy file, an array, or the arguments of ``display_psf``. Arrays are (H, W), (H, W, C) or
    (rows, columns, H, W, C), with the centre at ``size // 2``; each channel is scaled to sum to 1. ``border`` says what
    lies outside the frame. ``margin_px`` limits how much of that is used, and light then wraps around.
    """

    psf: Tensor

    example = dict(psf=dict(mask="stripes", size=17))

    def __init__(
        self, *, psf: Any, border: Literal["mirror", "zeros"] = "mirror", margin_px: int | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("psf", make_psf(psf))
        self.arguments["psf"] = {"shape": list(self.psf.shape)}  # a model file holds the values, not their source
        self.border, self.margin_px = border, margin_px
        self._cached: tuple[Any, Tensor] | None = None

    def forward(self, image: Tensor) -> Tensor:
        rows, columns, channels, *reach = self.psf.shape
        if channels not in (1, image.shape[1]):
            raise InputError(f"The PSF has {channels} channels, but the image has {image.shape[1]}.")
        height, width = image.shape[-2:]
        top, left = (side // 2 if self.margin_px is None else self.margin_px for side in reach)
        size = (height + 2 * top, width + 2 * left)
        if self.margin_px is None:
            size = (next_fast_len(size[0], real=True), next_fast_len(size[1], real=True))
        ys, xs = (
            torch.arange(side, device=image.device) - offset for side, offset in zip(size, (top, left), strict=True)
        )
        if self.border == "zeros":
            scene = F.pad(image, (left, size[1] - width - left, top, size[0] - height - top))
        else:
            scene = image[:, :, mirrored(ys, height)].index_select(3, mirrored(xs, width))

        if rows * columns == 1:
            spectrum = torch.fft.rfft2(scene) * self._transfer(0, 0, size)
        else:
            # Each source shares its light among the nearest PSFs, so none is lost.
            down, across = _hats(ys, height, rows).to(image), _hats(xs, width, columns).to(image)
            spectrum = sum(
                torch.fft.rfft2(scene * down[row, :, None] * across[column]) * self._transfer(row, column, size)
                for row, column in product(range(rows), range(columns))
            )
        return torch.fft.irfft2(spectrum, size)[..., top : top + height, left : left + width]

    def _transfer(self, row: int, column: int, size: tuple[int, int]) -> Tensor:
        key = (row, column, size, self.psf.device, self.psf.dtype, self.psf._version)
        if self._cached is None or self._cached[0] != key:
            kernel = self.psf[row, column]
            # The centre goes to (0, 0), and whatever exceeds `size` wraps around.
            ys, xs = (
                (torch.arange(n, device=kernel.device) - n // 2) % side
                for n, side in zip(kernel.shape[1:], size, strict=True)
            )
            tall = kernel.new_zeros(len(kernel), size[0], kernel.shape[2]).index_add_(1, ys, kernel)
            self._cached = key, torch.fft.rfft2(kernel.new_zeros(len(kernel), *size).index_add_(2, xs, tall))
        return self._cached[1]


def _hats(positions: Tensor, length: int, count: int) -> Tensor:
    """Linear blending weights (count, positions) for nodes spread from one edge of the frame to the other."""
    at = positions.clamp(0, length - 1) * (count - 1) / max(1, length - 1)
    return (1 - (at - torch.arange(count, device=positions.device)[:, None]).abs()).clamp(min=0)
