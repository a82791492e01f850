"""Finding the pixels that are wrong in every frame, such as hot ones."""

import torch
from torch import Tensor

from udctoolbox.calibration.core import detail
from udctoolbox.layers.grids import enlarge, shrink, size_of

_MOST = 4096
_FALSE_RATE = 1e-7
"""The share of sound values that Gaussian noise would put past the threshold in all frames."""


def find_defects(residuals: list[Tensor]) -> Tensor:
    """``FittedOptics.defects`` from the errors (1, C, H, W) in the light of some frames. One frame shows none."""
    channels, width = residuals[0].shape[1], residuals[0].shape[3]
    if len(residuals) < 2:
        return residuals[0].new_zeros(0, 2 + channels)
    total, low, high = (torch.full_like(residuals[0], value) for value in (0, torch.inf, -torch.inf))
    for residual in map(detail, residuals):
        deviation = 1.25 * enlarge(shrink(residual.abs(), 16), 16, size_of(residual))  # of a Gaussian, robustly
        score = residual / (deviation + 1e-9)
        total, low, high = total + residual, low.minimum(score), high.maximum(score)
    threshold = -float(torch.special.ndtri(torch.tensor(_FALSE_RATE ** (1 / len(residuals)))))
    found = low.maximum(-high) > threshold
    light = (total / len(residuals) * found)[0].flatten(1)
    index = found[0].any(0).flatten().nonzero()[:, 0]
    index = index[light[:, index].abs().sum(0).argsort(descending=True, stable=True)[:_MOST]]
    return torch.cat([torch.stack([index // width, index % width]).float(), light[:, index]]).T.contiguous()
