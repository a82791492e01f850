"""Running a network at the size it was trained on. Its GroupNorm and attention see all that they are given."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

_PIXELS_A_PASS = {"cpu": 1 << 14, "cuda": 1 << 20}


def tiled(function: Callable[[Tensor, Tensor], Tensor], images: Tensor, side: int) -> Tensor:
    """Blend ``function(tiles, owners)`` over tiles that overlap by a quarter. ``owners`` are their images' indices."""
    count, _, height, width = images.shape
    if max(height, width) <= side:
        return function(images, torch.arange(count, device=images.device))
    overlap = side // 8 * 2  # even, so that tiles keep the Bayer phase
    rows, columns = (
        [slice(at, at + side) for at in (*range(0, length - side, side - overlap), max(0, length - side))]
        for length in (height, width)
    )
    centres = torch.arange(side, device=images.device) + 0.5
    ramp = (torch.minimum(centres, side - centres) / max(overlap, 1)).clamp(max=1)
    window = ramp[:height, None] * ramp[:width]

    total, weight = torch.zeros_like(images), images.new_zeros(count, 1, height, width)
    places = list(product(range(count), [slice(None)], rows, columns))
    step = max(1, _PIXELS_A_PASS.get(images.device.type, _PIXELS_A_PASS["cpu"]) // side**2)
    for start in range(0, len(places), step):
        group = places[start : start + step]
        owners = torch.tensor([place[0] for place in group], device=images.device)
        for place, tile in zip(group, function(torch.stack([images[at] for at in group]), owners), strict=True):
            total[place] += tile * window
            weight[place] += window
    return total / weight
