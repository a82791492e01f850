"""Convolution with a kernel as wide as the image, by matrix products. Mobile accelerators have those, and no FFT."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.core.replay import is_traced
from udctoolbox.layers.grids import size_of

_FADE = 0.4  # of a band


class CosineFilter:
    """Filters images (N, C, H, W) that are mirrored about their edges without end.

    Such an image is a sum of cosines. A kernel scales each one, and its odd parts turn some of it into a sine.

    Args:
        transfer: The ``rfft2`` of kernels (C, 2 H, 2 W) that have offset zero at index 0.
        canvases: For rows and for columns, a matrix (canvas, image) that puts the image in the middle of a larger one,
            with its surroundings. That canvas is then what is mirrored, and ``transfer`` has its size.
        band: The share of the frequencies along each axis that is computed. The highest of them fade out.
    """

    def __init__(self, transfer: Tensor, canvases: tuple[Tensor, Tensor] | None = None, band: float = 1.0) -> None:
        height, width = transfer.shape[-2] // 2, transfer.shape[-1] - 1
        kept = math.ceil(band * height), math.ceil(band * width)
        down, up = (half[:, : kept[0], : kept[1]] for half in (transfer, transfer.flip(1).roll(1, 1)))
        even, odd = (up + down) / 2, (up - down) / 2
        parts = torch.cat([even.real, -even.imag], 2), torch.cat([odd.imag, odd.real], 2)
        self.gains = torch.cat(parts, 1).mT.contiguous()[None]
        self.analysis, self.synthesis = [], []
        for axis, length in enumerate((height, width)):
            index = torch.arange(length, device=transfer.device)
            angle = (index[: kept[axis], None] * (2 * index + 1) % (4 * length)) * (torch.pi / (2 * length))
            analysis = angle.cos().T * ((index[: kept[axis]] > 0) + 1) / length
            if band < 1:  # a sharp cut would ring around a lamp
                ramp = ((1 - index[: kept[axis]] / kept[axis]) / _FADE).clamp(max=1)
                analysis = analysis * (ramp * torch.pi / 2).sin().square()
            synthesis = torch.cat([angle.cos(), angle.sin()])
            if canvases:
                size = size_of(canvases[axis])[1]
                analysis, synthesis = canvases[axis].T @ analysis, synthesis.narrow(1, (length - size) // 2, size)
            self.analysis.append(analysis.T.contiguous())
            self.synthesis.append(synthesis.T.contiguous())

    def __call__(self, image: Tensor) -> Tensor:
        spectrum = product(product(image, self.analysis[1]).mT, self.analysis[0])
        spectrum = torch.cat([spectrum, spectrum], 3)
        spectrum = torch.cat([spectrum, spectrum], 2) * self.gains
        return product(product(spectrum, self.synthesis[0]).mT, self.synthesis[1])


def product(image: Tensor, matrix: Tensor) -> Tensor:
    """Each row of (N, C, H, W) through a matrix (outputs, W), as in a fully connected layer."""
    if not image.is_cpu or is_traced():
        return F.linear(image, matrix)
    # As a convolution it runs on oneDNN, which on AMD's processors is twice as fast as MKL.
    return F.conv2d(image.contiguous().permute(0, 3, 1, 2), matrix[..., None, None]).permute(0, 2, 3, 1)
