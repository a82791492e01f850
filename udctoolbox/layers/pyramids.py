"""Laplacian pyramids of images (N, C, H, W) of any size, fast enough for video on a CPU."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.core.replay import is_traced
from udctoolbox.layers.grids import Size, size_of

_THIRDS = np.full(3, 1 / 3, np.float32)


def rescale(image: Tensor, size: Size) -> Tensor:
    """Bilinear interpolation. On a CPU, OpenCV does it ten times as fast as PyTorch."""
    if not suits_opencv(image):
        return F.interpolate(image, size, mode="bilinear")
    result = empty_for(image, size)
    for source, target in zip(as_arrays(image), as_arrays(result), strict=True):
        cv2.resize(source, size[::-1], target)
    return result


def empty_for(image: Tensor, size: Size) -> Tensor:
    """An image of another size, whose ``as_arrays`` match this one's."""
    layout = torch.channels_last if _packed(image) else torch.contiguous_format
    return torch.empty(*image.shape[:2], *size, dtype=image.dtype, device=image.device, memory_format=layout)


def as_arrays(image: Tensor) -> np.ndarray:
    """A series of views that OpenCV takes: (H, W, 3) if the layout is channels-last, and otherwise (H, W)."""
    return (image.permute(0, 2, 3, 1) if _packed(image) else image.flatten(0, 1)).numpy()


def suits_opencv(image: Tensor) -> bool:
    return image.is_cpu and image.dtype == torch.float32 and not (image.requires_grad or is_traced())


def _packed(image: Tensor) -> bool:
    return image.shape[1] == 3 and image.stride(1) == 1 and image[0, 0].numel() > 1


def halve(image: Tensor, times: int = 1) -> Tensor:
    """The means of 2x2 blocks. An odd side is rounded up, and interpolated."""
    for _ in range(times):
        image = rescale(image, ((image.shape[2] + 1) // 2, (image.shape[3] + 1) // 2))
    return image


def split(image: Tensor, count: int) -> list[Tensor]:
    """``count`` bands of detail, from the finest, and then the image that remains."""
    bands = []
    for _ in range(count):
        smaller = halve(image)
        bands.append(image - rescale(smaller, size_of(image)))
        image = smaller
    return [*bands, image]


def join(bands: Sequence[Tensor]) -> Tensor:
    """The inverse of ``split``."""
    image = bands[-1]
    for band in reversed(bands[:-1]):
        image = rescale(image, size_of(band)).add_(band)
    return image


def recolour(matrix: Tensor, image: Tensor, packed: bool = False) -> Tensor:
    """Apply a matrix (C out, C in) to each pixel of one image. The result is planar, or else channels-last."""
    matrix, pixels = matrix.to(image), image[0].flatten(1)
    return ((pixels.T @ matrix.T).T if packed else matrix @ pixels).unflatten(1, size_of(image))[None]


def local_mean(image: Tensor) -> Tensor:
    """The mean of 6x6 pixels, at half the resolution."""
    image = halve(image)
    if not suits_opencv(image):
        return F.avg_pool2d(F.pad(image, (1, 1, 1, 1), mode="replicate"), 3, 1)
    result = empty_for(image, size_of(image))
    for source, target in zip(as_arrays(image), as_arrays(result), strict=True):
        cv2.sepFilter2D(source, -1, _THIRDS, _THIRDS, target, borderType=cv2.BORDER_REPLICATE)
    return result


def local_energy(band: Tensor) -> Tensor:
    """The ``local_mean`` of the squares of all channels together."""
    squares = band[:, :1].square()
    for channel in range(1, band.shape[1]):
        squares.addcmul_(band[:, channel], band[:, channel])
    return local_mean(squares)


def typical(image: Tensor) -> Tensor:
    """The median of a few thousand of its values."""
    step = max(1, round(image.numel() ** 0.5 / 50))
    return image[..., ::step, ::step].median()


def white_noise(image: Tensor) -> Tensor:
    """The variance of the white noise in a plane, from the median of its diagonal Haar coefficients (Donoho 1995)."""
    step = 2 * max(1, round(image[0, 0].numel() ** 0.5 / 120))  # a few thousand are plenty
    a, b, c, d = (
        image[..., row : row + image.shape[2] - 1 : step, column : column + image.shape[3] - 1 : step]
        for row in (0, 1)
        for column in (0, 1)
    )
    return ((a - b - c + d).abs().median() / (2 * 0.6745)).square().nan_to_num()
