"""Estimating an image's noise without a clean copy."""

from collections.abc import Sequence

import torch
from torch import Tensor

_BINS = 8
_MAD_TO_DEVIATION = 1.4826


def noise_curve(images: Sequence[Tensor]) -> dict[str, list[float]]:
    """The noise's ``deviation`` against the ``signal``, both in 8-bit levels, for images (C, H, W).

    It is a robust spread of a second difference in both directions, which cancels smooth content and straight edges.
    """
    signals, details = [], []
    for image in images:
        details.append(255 * image.diff(n=2, dim=1).diff(n=2, dim=2).flatten().abs() / 6)  # 6 is the filter's norm
        signals.append(255 * torch.nn.functional.avg_pool2d(image, 3, 1).flatten())
    signal, order = torch.cat(signals).sort()
    bins = zip(signal.tensor_split(_BINS), torch.cat(details)[order].tensor_split(_BINS), strict=True)
    points = [(level.mean().item(), _MAD_TO_DEVIATION * detail.median().item()) for level, detail in bins]
    return {"signal": [point[0] for point in points], "deviation": [point[1] for point in points]}
