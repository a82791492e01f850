"""Running a network on a frame of any size in bounded memory."""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn

OVERLAP = 96
_CUT = 24  # at a tile's inner edges, where the network saw padding, its output is not used at all
_LIVE_MAPS = 6  # of a network's largest feature map: its input, its output, skips and work space
_PROBE = 64


def bytes_per_pixel(network: nn.Module, channels: int, multiple: int, device: torch.device) -> float:
    """An estimate of the memory that a forward pass takes, from the largest feature map of a small one."""
    side, largest = math.lcm(_PROBE, multiple), 0

    def record(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        nonlocal largest
        largest = max([largest, *(t.nbytes for t in (*inputs, output) if isinstance(t, Tensor))])

    handles = [module.register_forward_hook(record) for module in network.modules()]
    try:
        network(torch.zeros(1, channels, side, side, device=device))
    finally:
        for handle in handles:
            handle.remove()
    return _LIVE_MAPS * largest / side**2


def tiled(function: Callable[[Tensor], Tensor], frame: Tensor, most_pixels: int, multiple: int = 1) -> Tensor:
    """``function`` on overlapping tiles of about ``most_pixels``, cross-faded. Tiles keep the frame's grid of 32."""
    height, width = frame.shape[-2:]
    if height * width <= most_pixels:
        return function(frame)
    step = math.lcm(multiple, 32)
    rows = _spans(height, max(math.isqrt(most_pixels), most_pixels // width), step)
    columns = _spans(width, most_pixels // (rows[0].stop - rows[0].start), step)
    output = None
    for (row, down), (column, across) in product(_fades(rows, frame), _fades(columns, frame)):
        tile = function(frame[..., row, column].contiguous(memory_format=torch.channels_last))
        if output is None:
            output = frame.new_zeros(len(frame), height, width, tile.shape[1]).permute(0, 3, 1, 2)
        output[..., row, column] += tile * (down[:, None] * across)
    assert output is not None
    return output


def _spans(length: int, longest: int, step: int) -> list[slice]:
    """As few equal spans as cover a side."""
    overlap = math.ceil(OVERLAP / step) * step
    count = max(1, math.ceil((length - overlap) / max(longest - overlap, 2 * overlap)))
    stride = max(1, math.ceil((length - overlap) / count / step)) * step
    return [slice(start, min(length, start + stride + overlap)) for start in range(0, max(1, length - overlap), stride)]


def _fades(spans: list[slice], like: Tensor) -> list[tuple[slice, Tensor]]:
    """Each span with its weights, which sum to 1 at every position."""
    length = spans[-1].stop
    weights = like.new_zeros(len(spans), length)
    for weight, span in zip(weights, spans, strict=True):
        at = torch.arange(span.start, span.stop, device=like.device) + 0.5
        from_edges = [at - span.start] * (span.start > 0) + [span.stop - at] * (span.stop < length)
        weight[span] = (torch.stack(from_edges).amin(0) - _CUT).clamp(min=0) if from_edges else 1
    weights /= weights.sum(0)
    return [(span, weight[span]) for weight, span in zip(weights, spans, strict=True)]
