"""Convolution with a point spread function of any size, by FFT."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, Literal

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from udctoolbox.camera.psf import PSF
from udctoolbox.camera.psf_files import make_psf
from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.layers.grids import enlarge, shrink, size_of, window
from udctoolbox.registry import DEGRADATIONS

_FAR_STEP, _FAR_SIDE = 4, 513  # far light is computed on means of 4x4 pixels, out to 1024 pixels


@DEGRADATIONS.register_module()
class PSFBlur(Degradation):
    """Blur by a PSF, or by a grid of PSFs that are blended across the frame.

    Args:
        psf: A .npy file, an array, or the arguments of ``panel_psf``. Arrays are (H, W), (H, W, C) or
            (rows, columns, H, W, C), with the centre at ``size // 2``, and each channel is scaled to sum to 1.
            A panel's PSF, or its file, also brings its transmission and the light beyond its window.
        as_stored: Use a file's or an array's values as they are.
        border: What lies outside the frame.
        margin_px: Limits how much of that is used. Light then wraps around.
    """

    psf: Tensor
    veil: Tensor
    """(C,): the light that is too far even for ``far``, which is spread evenly over the frame."""

    example = dict(psf=dict(mask="stripes", size=17))

    def __init__(
        self,
        *,
        psf: Any,
        as_stored: bool = False,
        border: Literal["mirror", "zeros"] = "mirror",
        margin_px: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(psf, Mapping) and "shape" in psf:  # from a model file, whose weights will fill the buffers
            kernels, far = torch.empty(psf["shape"]), psf.get("far")
            veil = torch.empty(kernels.shape[2])
        else:
            psf = make_psf(psf, as_stored=as_stored)
            kernels, far = psf.window, None
            if psf.far is not None:
                coarse = replace(psf, window=0 * kernels).kernel((_FAR_SIDE, _FAR_SIDE), _FAR_STEP)
                far = PSF(coarse[None, None], coarse.sum((1, 2)))
                veil = (psf.transmission * (1 - psf.within) - far.transmission).clamp(min=0)
        self.register_buffer("psf", kernels)
        self.arguments["psf"] = {"shape": list(kernels.shape)}  # a model file holds the values, not the file's name
        self.far = None if far is None else PSFBlur(psf=far, border=border)
        if self.far is not None:
            self.register_buffer("veil", veil)
            self.arguments["psf"]["far"] = self.far.arguments["psf"]
        self.border, self.margin_px = border, margin_px
        self._cached: tuple[Any, Tensor] | None = None

    def forward(self, image: Tensor) -> Tensor:
        blurred = self._convolve(image)
        if self.far is None:
            return blurred
        haze = self.far(shrink(image, _FAR_STEP))
        if self.border == "mirror":
            haze = haze + self.veil[:, None, None] * image.mean((2, 3), keepdim=True)
        return blurred + enlarge(haze, _FAR_STEP, size_of(image))

    def _convolve(self, image: Tensor) -> Tensor:
        (rows, columns, channels, *reach), (height, width) = self.psf.shape, image.shape[-2:]
        if channels not in (1, image.shape[1]):
            raise InputError(f"The PSF has {channels} channels, but the image has {image.shape[1]}.")
        top, left = (side // 2 if self.margin_px is None else self.margin_px for side in reach)
        size = (height + 2 * top, width + 2 * left)
        if self.margin_px is None:
            size = (next_fast_len(size[0], real=True), next_fast_len(size[1], real=True))
        if self.border == "zeros":
            scene = F.pad(image, (left, size[1] - width - left, top, size[0] - height - top))
        else:
            scene = window(image, -top, -left, *size)

        if rows * columns == 1:
            spectrum = torch.fft.rfft2(scene) * self._transfer(0, 0, size)
        else:
            # The scene is weighted before it is blurred, not after, which conserves its light.
            down, across = _blend(rows, height, top, size[0], image), _blend(columns, width, left, size[1], image)
            spectrum = sum(
                torch.fft.rfft2(scene * down[row, :, None] * across[column]) * self._transfer(row, column, size)
                for row, column in product(range(rows), range(columns))
            )
        return torch.fft.irfft2(spectrum, size)[..., top : top + height, left : left + width]

    def _transfer(self, row: int, column: int, size: tuple[int, int]) -> Tensor:
        key = (row, column, size, self.psf.device, self.psf.dtype, self.psf._version)
        if (cached := self._cached) is None or cached[0] != key:  # read once: another thread may replace it
            kernel = self.psf[row, column]
            # The centre goes to (0, 0), and whatever exceeds `size` wraps around.
            ys, xs = (torch.arange(n, device=kernel.device) - n // 2 for n in kernel.shape[1:])
            tall = kernel.new_zeros(len(kernel), size[0], len(xs)).index_add_(1, ys % size[0], kernel)
            kernel = kernel.new_zeros(len(kernel), *size).index_add_(2, xs % size[1], tall)
            self._cached = cached = key, torch.fft.rfft2(kernel)
        return cached[1]


def _blend(count: int, length: int, margin: int, padded: int, like: Tensor) -> Tensor:
    """Linear weights (count, padded) of PSFs that are spaced evenly from one edge of the frame to the other."""
    at = (torch.arange(padded, device=like.device) - margin).clamp(0, length - 1) * (count - 1) / max(1, length - 1)
    return (1 - (at - torch.arange(count, device=like.device)[:, None]).abs()).clamp(min=0).to(like)
