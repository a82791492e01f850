"""Running a network on overlapping tiles of a frame, and cross-fading the results."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product

import torch
from torch import Tensor, nn

_OVERLAP = 96
_CUT = 24  # pixels at a tile's inner edges whose output is discarded, because the network saw padding there
_LIVE_MAPS = 6  # a pass holds about this many of its largest feature map: input, output, skips and work space
_Axis = dict[int, Tensor]  # where each tile starts along one axis, and its pixels' relative weights


def bytes_per_pixel(network: nn.Module, channels: int, multiple: int, device: torch.device) -> float:
    """An estimate of the memory that a forward pass takes, from the largest feature map of a small one."""
    side, sizes, thread = math.lcm(64, multiple), [0], threading.get_ident()

    def record(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if threading.get_ident() == thread:  # other threads may be running the same network on large frames
            sizes.extend(tensor.nbytes for tensor in (*inputs, output) if isinstance(tensor, Tensor))

    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(record))
        network(torch.zeros(1, channels, side, side, device=device))
    return _LIVE_MAPS * max(sizes) / side**2


def tiled(function: Callable[[Tensor], Tensor], frame: Tensor, most_pixels: int, multiple: int = 1) -> Tensor:
    """``function`` in bounded memory: on the fewest tiles of about ``most_pixels`` that start at multiples of 32."""
    height, width = frame.shape[-2:]
    if height * width <= most_pixels:
        return function(frame)
    step = math.lcm(multiple, 32)
    overlap = math.ceil(_OVERLAP / step) * step

    def axis(length: int, longest: int) -> _Axis:
        count = max(1, math.ceil((length - overlap) / max(longest - overlap, 2 * overlap)))
        stride = max(1, math.ceil((length - overlap) / count / step)) * step
        ramp = (_distances(stride + overlap) - _CUT).clamp(min=1e-9)  # not zero: the frame's edge has no other tile
        return {start: ramp[: length - start] for start in range(0, max(1, length - overlap), stride)}

    rows = axis(height, max(math.isqrt(most_pixels), most_pixels // width))
    return _blend(lambda tile, _: function(tile), frame, rows, axis(width, most_pixels // len(rows[0])), 1)


def tiled_at_size(function: Callable[[Tensor, Tensor], Tensor], images: Tensor, side: int) -> Tensor:
    """``function(tiles, their images' indices)`` at the size that it was trained on, with a quarter's overlap."""
    if max(images.shape[2:]) <= side:
        return function(images, torch.arange(len(images), device=images.device))
    overlap = side // 8 * 2  # even, so that tiles keep the Bayer phase
    ramp = _distances(side).clamp(max=max(overlap, 1))
    rows, columns = (
        dict.fromkeys([*range(0, n - side, side - overlap), max(0, n - side)], ramp[:n]) for n in images.shape[2:]
    )
    return _blend(function, images, rows, columns, max(1, (1 << 20 if images.is_cuda else 1 << 14) // side**2))


def _distances(length: int) -> Tensor:
    """From each pixel's centre to the nearer end."""
    return length / 2 - (torch.arange(length) + 0.5 - length / 2).abs()


def _blend(function: Callable[..., Tensor], images: Tensor, rows: _Axis, columns: _Axis, batch: int) -> Tensor:
    """The weighted mean of ``function`` over all tiles of all images, which it is given ``batch`` at a time."""
    places = list(product(range(len(images)), _normalised(rows, images), _normalised(columns, images)))
    output = None
    for group in (places[start : start + batch] for start in range(0, len(places), batch)):
        tiles = torch.cat([images[index : index + 1, :, row, column] for index, (row, _), (column, _) in group])
        results = function(tiles, torch.tensor([index for index, *_ in group], device=images.device))
        if output is None:
            output = images.new_zeros(len(images), *images.shape[2:], results.shape[1]).permute(0, 3, 1, 2)
        for (index, (row, down), (column, across)), result in zip(group, results, strict=True):
            output[index, :, row, column] += result * (down[:, None] * across)
    assert output is not None
    return output


def _normalised(axis: _Axis, like: Tensor) -> list[tuple[slice, Tensor]]:
    """Each tile's span, with weights that sum to 1 at every position."""
    spans = [(slice(start, start + len(weights)), weights) for start, weights in axis.items()]
    total = torch.zeros(spans[-1][0].stop)
    for span, weights in spans:
        total[span] += weights
    return [(span, (weights / total[span]).to(like)) for span, weights in spans]
