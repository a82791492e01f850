"""The grids that a calibrated camera is computed on: overlapping tiles for its core, coarse cells for its haze.

Every FFT has a power-of-two size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

Size = tuple[int, int]


def size_of(image: Tensor) -> Size:
    return image.shape[-2], image.shape[-1]


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def window(image: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    """A window on the image, which is mirrored about its edges as often as it takes."""
    for dim, start, count in ((-2, top, height), (-1, left, width)):
        length = image.shape[dim]
        pieces = []
        for copy in range(start // length, (start + count - 1) // length + 1):
            low, high = max(start - copy * length, 0), min(start + count - copy * length, length)
            flipped = copy % 2
            piece = image.narrow(dim, length - high if flipped else low, high - low)
            pieces.append(piece.flip(dim) if flipped else piece)
        image = torch.cat(pieces, dim) if len(pieces) > 1 else pieces[0]
    return image


def wrap(kernel: Tensor, size: Size) -> Tensor:
    """A centred kernel of odd size, zero-padded to ``size`` with its centre at index 0, as an FFT needs it."""
    height, width = size_of(kernel)
    return F.pad(kernel, (0, size[1] - width, 0, size[0] - height)).roll((-(height // 2), -(width // 2)), (-2, -1))


def unwrap(periodic: Tensor, radius: int) -> Tensor:
    """The inverse of ``wrap`` for a square kernel."""
    return periodic.roll((radius, radius), (-2, -1))[..., : 2 * radius + 1, : 2 * radius + 1]


@wrap_torch_function(lambda spectrum, *_: [spectrum])  # an export replaces it as a whole
def inverse_window(spectrum: Tensor, width: int, rows: slice, columns: slice) -> Tensor:
    """That part of ``irfft2``. The other rows are never transformed."""
    halfway = torch.view_as_real(torch.fft.ifft(spectrum, dim=-2))  # ONNX cannot slice complex numbers
    return torch.fft.irfft(torch.view_as_complex(halfway[..., rows, :, :]), width)[..., columns]


def spline(knots: int, count: int, device: torch.device) -> Tensor:
    """The (count, knots) matrix that samples a quadratic B-spline at the centres of ``count`` equal cells."""
    position = (torch.arange(count, device=device) + 0.5) * ((knots - 2) / count) + 0.5
    distance = (position[:, None] - torch.arange(knots, device=device)).abs()
    return torch.where(distance < 0.5, 0.75 - distance.square(), 0.5 * (1.5 - distance).clamp(min=0).square())


def field(knots: Tensor, size: Size) -> Tensor:
    """The smooth function over the frame that knots (..., rows, columns) describe."""
    rows, columns = (spline(n, count, knots.device) for n, count in zip(size_of(knots), size, strict=True))
    return rows @ knots @ columns.T


def binned(kernel: Tensor, cell: int) -> Tensor:
    """A centred square kernel on pixels, as the kernel between the means of cells."""
    radius = kernel.shape[-1] // 2
    taps, cells = (torch.arange(-n, n + 1, device=kernel.device) for n in (radius, radius // cell + 1))
    binning = (1 - (taps / cell - cells[:, None]).abs()).clamp(min=0)
    return binning @ kernel @ binning.T


def shrink(image: Tensor, cell: int) -> Tensor:
    """The mean of each cell."""
    height, width = size_of(image)
    return F.avg_pool2d(window(image, 0, 0, height + -height % cell, width + -width % cell), cell)


def enlarge(cells: Tensor, cell: int, size: Size) -> Tensor:
    return F.interpolate(cells, scale_factor=cell, mode="bilinear")[..., : size[0], : size[1]]


def mix(matrix: Tensor, image: Tensor) -> Tensor:
    """Apply a (C, C) matrix to the colour of every pixel."""
    return (matrix @ image.flatten(-2)).reshape(image.shape)


def polynomials(position: Tensor, degree: int) -> Tensor:
    """Products of Legendre polynomials up to a total degree, at positions (..., 2) in -1..1. The first is 1."""
    series = [torch.ones_like(position), position]
    for n in range(1, degree):
        series.append(((2 * n + 1) * position * series[n] - n * series[n - 1]) / (n + 1))
    orders = [(i, total - i) for total in range(degree + 1) for i in range(total + 1)]
    return torch.stack([series[i][..., 0] * series[j][..., 1] for i, j in orders], -1)


@dataclass(frozen=True)
class Tiling:
    """Square tiles over a frame, in each of which a kernel of up to ``radius`` pixels is taken to be constant."""

    size: Size
    radius: int

    @property
    def side(self) -> int:
        return power_of_two(max(8 * self.radius, 64))

    @property
    def fade(self) -> int:
        """Neighbours are cross-faded over this many pixels."""
        return self.side // 16

    @property
    def stride(self) -> int:
        return self.side - 2 * self.radius - self.fade

    @property
    def shape(self) -> Size:
        return -(-self.size[0] // self.stride), -(-self.size[1] // self.stride)

    @property
    def _origin(self) -> Size:
        top, left = ((length - n * self.stride) // 2 for length, n in zip(self.size, self.shape, strict=True))
        return top, left

    def positions(self, device: torch.device) -> Tensor:
        """The tiles' centres (rows, columns, 2), from -1 to 1 over the frame."""
        axes = [
            (start + (torch.arange(n, device=device) + 0.5) * self.stride) * (2 / length) - 1
            for start, n, length in zip(self._origin, self.shape, self.size, strict=True)
        ]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)

    def frequencies(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Vertical and horizontal frequencies of a tile's spectrum, in radians a pixel."""
        index = torch.arange(self.side, device=device)
        radians = (index - self.side * (index > self.side // 2)) * (2 * torch.pi / self.side)
        return radians[:, None], radians[: self.side // 2 + 1]

    def cut(self, image: Tensor) -> Tensor:
        """The tiles of a frame (N, C, H, W), with or without a margin, as (N, rows, columns, C, side, side)."""
        margin = (image.shape[-2] - self.size[0]) // 2
        top, left = (margin + start - self.radius - self.fade // 2 for start in self._origin)
        height, width = ((n - 1) * self.stride + self.side for n in self.shape)
        tiles = window(image, top, left, height, width).unfold(2, self.side, self.stride)
        return tiles.unfold(3, self.side, self.stride).permute(0, 2, 3, 1, 4, 5)

    def apply(self, image: Tensor, change: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """Filter an image: ``change(spectra, rows)`` maps those rows of tiles to new spectra, of any channel count."""
        tiles, inner = self.cut(image), slice(self.radius, self.side - self.radius)
        step = self.shape[0] if image.is_cuda else 1  # a CPU is fastest on what its cache holds
        bands = []
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            filtered = inverse_window(change(torch.fft.rfft2(tiles[:, rows]), rows), self.side, inner, inner)
            bands.append(self._join(filtered.permute(0, 3, 1, 4, 2, 5), 4))
        top, left = (self.fade // 2 - start for start in self._origin)
        joined = self._join(torch.cat(bands, 2)[..., left : left + self.size[1]], 2)
        return joined[:, :, top : top + self.size[0]]

    def _join(self, pieces: Tensor, dim: int) -> Tensor:
        """Merge the axes ``dim`` (which tile) and ``dim + 1`` (where in it)."""
        head, body, tail = pieces.split([self.fade, self.stride - self.fade, self.fade], dim + 1)
        count = pieces.shape[dim]
        ramp = (torch.arange(self.fade, device=pieces.device) + 0.5) / self.fade
        before = torch.cat([head.narrow(dim, 0, 1), tail.narrow(dim, 0, count - 1)], dim)
        head = before + (head - before) * ramp.view(-1, *[1] * (pieces.ndim - dim - 2))
        joined = torch.cat([head, body], dim + 1).flatten(dim, dim + 1)
        return torch.cat([joined, tail.select(dim, count - 1)], dim)
