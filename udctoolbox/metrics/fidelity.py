"""PSNR and SSIM, with the values that scikit-image gives."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.errors import InputError
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

_RADIUS, _SIGMA = 5, 1.5
_BAND_VALUES = 400_000  # a band's maps then stay in the processor's cache


@METRICS.register_module()
class PSNR(Metric):
    """Peak signal-to-noise ratio in dB over all channels; identical images score 100."""

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        return -10 * (image - reference).square().mean((1, 2, 3)).clamp(min=1e-10).log10()


@METRICS.register_module()
class SSIM(Metric):
    """Structural similarity (Wang et al. 2004) per channel, with a Gaussian window and without the 5 px border."""

    def __init__(self, *, data_range: float = 1.0) -> None:
        super().__init__()
        self.data_range = data_range

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        _, channels, height, width = image.shape
        border = 2 * _RADIUS
        if min(height, width) <= border:
            raise InputError(f"SSIM needs images of at least {border + 1} px a side, not {width}x{height}.")
        rows = height if image.is_cuda else max(64, _BAND_VALUES // (channels * width))
        bands = (slice(top, top + rows + border) for top in range(0, height - border, rows))
        with torch.autocast(image.device.type, enabled=False):
            sums = [self._map(image[:, :, band], reference[:, :, band]).sum((1, 2, 3)) for band in bands]
        return torch.stack(sums).sum(0).float() / (channels * (height - border) * (width - border))

    def _map(self, x: Tensor, y: Tensor) -> Tensor:
        # Variances are differences of squares: centring keeps their digits, and float64 keeps a GPU from using TF32.
        dtype = torch.float64 if x.is_cuda else torch.float32
        level = y.detach().mean((2, 3), keepdim=True).to(dtype)
        x, y = x.to(dtype) - level, y.to(dtype) - level
        maps = torch.cat([x, y, torch.addcmul(x * x, y, y), x * y], 1).contiguous(memory_format=torch.channels_last)
        window = torch.arange(-_RADIUS, _RADIUS + 1).div(_SIGMA).square().div(-2).softmax(0).to(maps)
        groups = maps.shape[1]
        maps = F.conv2d(maps, window.repeat(groups, 1, 1, 1), groups=groups)
        maps = F.conv2d(maps, window[:, None].repeat(groups, 1, 1, 1), groups=groups)
        mean_x, mean_y, squares, product = maps.contiguous().chunk(4, 1)
        c1, c2 = (0.01 * self.data_range) ** 2, (0.03 * self.data_range) ** 2
        structure = (2 * (product - mean_x * mean_y) + c2) / (squares - mean_x * mean_x - mean_y * mean_y + c2)
        mean_x, mean_y = mean_x + level, mean_y + level
        return structure * (2 * mean_x * mean_y + c1) / (mean_x * mean_x + mean_y * mean_y + c1)
