"""The sRGB transfer function (IEC 61966-2-1), extended past 1, and gains."""

import numpy as np
import torch
from torch import Tensor

from udctoolbox.errors import unknown

SPACES = ("linear", "srgb")
Curve = str | float
"""A transfer curve: one of ``SPACES``, the gamma of a power law, or the name of one that cannot be undone."""
SRGB_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])


def srgb_to_linear(image: Tensor) -> Tensor:
    return torch.where(image <= 0.04045, image / 12.92, ((image.clamp(min=0.04045) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(image: Tensor) -> Tensor:
    return torch.where(image <= 0.0031308, image * 12.92, 1.055 * image.clamp(min=0.0031308) ** (1 / 2.4) - 0.055)


def check_space(space: str) -> None:
    if space not in SPACES:
        raise unknown("colour space", space, SPACES)


def convert(image: Tensor, source: Curve, target: Curve) -> Tensor:
    """Convert between ``"linear"``, ``"srgb"`` and power laws, which are given by their gamma."""
    for curve in (source, target):
        if not isinstance(curve, float):
            check_space(curve)
    if source == target:
        return image
    if source != "linear":
        image = srgb_to_linear(image) if isinstance(source, str) else image.clamp(min=0) ** source
    if target != "linear":
        image = linear_to_srgb(image) if isinstance(target, str) else image.clamp(min=0) ** (1 / target)
    return image


def with_best_gain(image: Tensor, target: Tensor) -> Tensor:
    """An image (C, H, W) times the gain for each channel that brings it closest to ``target``."""
    return (
        image * (image * target).sum((1, 2), keepdim=True) / image.square().sum((1, 2), keepdim=True).clamp(min=1e-12)
    )
