"""The sRGB transfer function (IEC 61966-2-1), extended past 1, and gains."""

import torch
from torch import Tensor

from udctoolbox.errors import unknown

SPACES = ("linear", "srgb")


def srgb_to_linear(image: Tensor) -> Tensor:
    return torch.where(image <= 0.04045, image / 12.92, ((image.clamp(min=0.04045) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(image: Tensor) -> Tensor:
    return torch.where(image <= 0.0031308, image * 12.92, 1.055 * image.clamp(min=0.0031308) ** (1 / 2.4) - 0.055)


def check_space(space: str) -> None:
    if space not in SPACES:
        raise unknown("colour space", space, SPACES)


def convert(image: Tensor, source: str, target: str) -> Tensor:
    """Convert between ``"linear"`` and ``"srgb"``."""
    check_space(source)
    check_space(target)
    if source == target:
        return image
    return srgb_to_linear(image) if target == "linear" else linear_to_srgb(image)


def with_best_gain(image: Tensor, target: Tensor) -> Tensor:
    """An image (C, H, W) times the gain for each channel that brings it closest to ``target``."""
    return (
        image * (image * target).sum((1, 2), keepdim=True) / image.square().sum((1, 2), keepdim=True).clamp(min=1e-12)
    )
