"""The sRGB transfer function (IEC 61966-2-1), extended past 1, and the tone map for HDR."""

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


def tone_map(image: Tensor, knee: float = 0.25) -> Tensor:
    """The SYNTH benchmark's curve, from HDR to 0..1."""
    image = image.clamp(min=0)
    return image / (image + knee)
