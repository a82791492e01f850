"""Finding out whether untagged pairs are linear or sRGB."""

from collections.abc import Sequence
from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.calibration.optics import Capture, OpticsFit
from udctoolbox.camera.optics import CLIPPED
from udctoolbox.layers.grids import shrink

_PAIRS, _SIDE_PX, _BLOCK_PX, _LEVELS = 4, 256, 16, 5
_LINEAR_SLOPES, _SRGB_SLOPE = (0.6, 1.2), -0.15
"""Shot noise has a slope of 1, and UDC 2020 has 0.8 to 1. The sRGB curve makes it negative: -0.2 to -0.7 on phones."""
_LEAST_GAMMA = 1.2
"""The fit starts from 1, where pairs without evidence stay. Tone mapping takes processed photos well below 2.2."""


def find_space(captures: Sequence[Capture], peak: float) -> str:
    """Judge by how the noise grows with the signal or, where that says nothing, by the gamma of a rough fit."""
    captures = captures[:_PAIRS]
    if peak != 1 or captures[0].clean.shape[1] not in (1, 3):
        return "linear"
    # Each frame is judged by itself, since a phone changes its ISO from one to the next.
    slope = median([found for one in captures if (found := _noise_slope(one.degraded))] or [0.0])
    if slope < _SRGB_SLOPE or _LINEAR_SLOPES[0] < slope < _LINEAR_SLOPES[1]:
        return "srgb" if slope < 0 else "linear"
    size = captures[0].valid.shape
    factor = max(1, min(round(max(size) / _SIDE_PX), min(size) // 48))
    small = [
        Capture(
            shrink(one.degraded, factor), shrink(one.clean, factor), shrink(one.valid[None].float(), factor)[0] == 1
        )
        for one in captures
    ]
    return "srgb" if OpticsFit(small, "srgb", peak, 1.0).gamma() > _LEAST_GAMMA else "linear"


def _noise_slope(frame: Tensor) -> float:
    """The slope of log variance over log signal in the flattest blocks, or 0 if they do not lie on a line."""
    green = frame[:, frame.shape[1] // 2, None]
    # A mixed difference over two pixels removes ramps, and keeps noise that demosaicing has correlated.
    mixed = green[..., 2:, 2:] + green[..., :-2, :-2] - green[..., 2:, :-2] - green[..., :-2, 2:]
    green = green[..., 1:-1, 1:-1]
    unclipped = (F.max_pool2d(green, _BLOCK_PX) < CLIPPED) & (F.max_pool2d(-green, _BLOCK_PX) < 0)
    variance, level = (F.avg_pool2d(image, _BLOCK_PX)[unclipped] for image in (mixed.square(), green))
    if len(level) < 100 * _LEVELS:
        return 0.0
    groups = level.argsort().chunk(_LEVELS)
    points = torch.stack([torch.stack([level[n].mean(), variance[n].quantile(0.2) + 1e-12]) for n in groups]).log().T
    (spread, covariance), (_, scatter) = points.cov().tolist()
    return covariance / spread if spread > 0.02 and covariance**2 > 0.7 * spread * scatter else 0.0
