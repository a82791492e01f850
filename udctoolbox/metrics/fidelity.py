"""PSNR and SSIM, with the values that scikit-image gives."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.errors import InputError
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

_RADIUS, _SIGMA = 5, 1.5
_WINDOW = cv2.getGaussianKernel(2 * _RADIUS + 1, _SIGMA)[:, 0]
_INNER = ..., slice(_RADIUS, -_RADIUS), slice(_RADIUS, -_RADIUS)
_TILE_ROWS, _TILE_PIXELS = 128, 1 << 16  # a tile's maps stay in the processor's cache


def _tiles(image: Tensor, *others: Tensor, overlap: int = 0) -> Iterator[list[Tensor]]:
    height, width = image.shape[-2:]
    whole = image.is_cuda or image.requires_grad
    rows, columns = (height, width) if whole else (_TILE_ROWS, _TILE_PIXELS // min(height, _TILE_ROWS))
    for top in range(0, height - overlap, rows):
        for left in range(0, width - overlap, columns):
            tile = ..., slice(top, top + rows + overlap), slice(left, left + columns + overlap)
            yield [maps[tile] for maps in (image, *others)]


@METRICS.register_module()
class PSNR(Metric):
    """Peak signal-to-noise ratio in dB over all channels; identical images score 100."""

    pixelwise = True

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        sums = [(x - y).square().sum((1, 2, 3), dtype=torch.float32) for x, y in _tiles(image, reference)]
        return -10 * (torch.stack(sums).sum(0) / image[0].numel()).clamp(min=1e-10).log10()


@METRICS.register_module()
class SSIM(Metric):
    """Structural similarity (Wang et al. 2004) per channel, with a Gaussian window and without the 5 px border."""

    def __init__(self, *, data_range: float = 1.0) -> None:
        super().__init__()
        self.data_range = data_range

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        _, channels, height, width = image.shape
        with torch.autocast(image.device.type, enabled=False):
            sums = [self._map(x, y).sum((1, 2, 3)) for x, y in _windowed(image, reference)]
        return torch.stack(sums).sum(0).float() / (channels * (height - 2 * _RADIUS) * (width - 2 * _RADIUS))

    def within(self, images: Sequence[Tensor], reference: Tensor, mask: Tensor) -> Tensor:
        """The mean over the windows that lie wholly in the mask, just as none reaches past the frame's border."""
        inside = cv2.erode(mask.byte().cpu().numpy(), np.ones((len(_WINDOW),) * 2, np.uint8))
        centres, means = torch.from_numpy(inside).to(mask), []
        for image in images:
            tiles = _windowed(image.where(mask, reference)[None], reference[None], centres)
            with torch.autocast(image.device.type, enabled=False):
                values = [self._map(x, y)[0][:, kept[_INNER]] for x, y, kept in tiles]
            means.append(torch.cat(values, 1).mean().float())
        return torch.stack(means)

    def _map(self, x: Tensor, y: Tensor) -> Tensor:
        """In terms of s = x + y and d = x - y, both of SSIM's factors are (s' - d' + 2c) / (s' + d' + 2c)."""
        # Variances are differences of squares: centring keeps their digits, and float64 keeps a GPU from using TF32.
        dtype = torch.float64 if x.is_cuda else torch.float32
        x, y = x.to(dtype).contiguous(), y.to(dtype).contiguous()
        total, gap = x + y, x - y
        level = total.detach().mean((2, 3), keepdim=True)
        total = total - level
        mean_total, mean_gap, power_total, power_gap = map(_blur, (total, gap, total.square(), gap.square()))
        c1, c2 = (0.01 * self.data_range) ** 2, (0.03 * self.data_range) ** 2
        light, shift = (mean_total + level).square() + 2 * c1, mean_gap.square()
        spread, error = torch.addcmul(power_total + 2 * c2, mean_total, mean_total, value=-1), power_gap - shift
        return (light - shift) * (spread - error) / ((light + shift) * (spread + error))


def _windowed(image: Tensor, *others: Tensor) -> Iterator[list[Tensor]]:
    """Tiles that overlap so that each of SSIM's windows lies in exactly one."""
    height, width = image.shape[-2:]
    if min(height, width) < len(_WINDOW):
        raise InputError(f"SSIM needs images of at least {len(_WINDOW)} px a side, not {width}x{height}.")
    return _tiles(image, *others, overlap=2 * _RADIUS)


def _blur(maps: Tensor) -> Tensor:
    """The window's means, where it lies wholly inside."""
    if maps.is_cpu and not maps.requires_grad:  # OpenCV is faster. It filters the maps as one tall image
        blurred = cv2.sepFilter2D(maps.flatten(0, 2).numpy(), -1, _WINDOW, _WINDOW)
        return torch.from_numpy(blurred).view_as(maps)[_INNER]
    window, groups = maps.new_tensor(_WINDOW), maps.shape[1]
    maps = F.conv2d(maps, window.repeat(groups, 1, 1, 1), groups=groups)
    return F.conv2d(maps, window[:, None].repeat(groups, 1, 1, 1), groups=groups)
