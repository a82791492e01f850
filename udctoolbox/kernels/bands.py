"""DWFormer on a CPU, in bands of rows that stay in its cache.

The result is the whole frame's, because ACA's softmax is gathered over all bands before any of them is scaled.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.kernels.folding import Affine, FoldedBlock, fold

BAND_VALUES = 400_000
MIN_ROWS = 8
_MOST_WORKERS = 16  # more would queue for the interpreter's lock
_UNIT = ([0, 0], [1, 1], [1, 1])  # no padding, stride or dilation


def run(model: Any, frame: Tensor, dtype: torch.dtype) -> Tensor:
    """A DWFormer's output for one frame (1, C, H, W). The stages compute in ``dtype``; stem and head in float32."""

    def layer(function: Callable[..., Tensor], shrink: int, *inputs: Tensor, exact: bool = False) -> Tensor:
        output = _empty(model.stem.out_channels * shrink, frame.shape[2] // shrink, frame.shape[3] // shrink, dtype)
        return _in_bands(workers, function, torch.float32 if exact else dtype, output, *inputs)

    def stage(index: int, z: Tensor) -> Tensor:
        hidden = _empty(z.shape[1], z.shape[2], z.shape[3], dtype)
        for block in model.stages[index]:
            _block(workers, fold(block), z, hidden)
        return z

    def finish(z: Tensor, frame: Tensor) -> Tensor:
        return model.finish(z.float(), frame)

    with _workers() as workers:
        z, skips = layer(model.stem, 1, frame, exact=True), []
        for level in range(2):
            skips.append(stage(level, z))
            z = layer(model.down[level], 2 << level, z)
        z = stage(2, z)
        for level in range(2):
            z = layer(partial(model.join, level), 2 >> level, z, skips.pop())
            z = stage(3 + level, z)
        return _in_bands(workers, finish, torch.float32, torch.empty_like(frame), z, frame)


@contextmanager
def _workers() -> Iterator[Executor]:
    """A core for each band, which keeps the band in that core's cache; sharing out each layer would not."""
    threads = torch.get_num_threads()
    count = min(threads, _MOST_WORKERS)

    def start() -> None:
        torch.get_num_threads()  # makes torch set this thread up now, and not over the next line later
        torch.set_num_threads(threads // count)
        torch.set_grad_enabled(False)

    try:
        with ThreadPoolExecutor(count, initializer=start) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _empty(channels: int, height: int, width: int, dtype: torch.dtype) -> Tensor:
    # numpy asks for huge pages, which spares a page fault for every 4 kB.
    memory = torch.from_numpy(np.empty((1, height, width, channels * dtype.itemsize), np.uint8))
    return memory.view(dtype).permute(0, 3, 1, 2)


def _bands(features: Tensor, scale: float, least: int = 0) -> list[slice]:
    _, channels, height, width = features.shape
    rows = max(least or MIN_ROWS, int(scale * BAND_VALUES / (channels * width))) // 2 * 2
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def _in_bands(
    workers: Executor, function: Callable[..., Tensor], dtype: torch.dtype, output: Tensor, *inputs: Tensor
) -> Tensor:
    """Fill ``output`` with a function that reaches at most two rows, of inputs at any resolution."""
    height = output.shape[2]

    def fill(rows: slice) -> None:
        start, end = max(0, rows.start - 2), min(height, rows.stop + 2)
        parts = (whole[:, :, start * whole.shape[2] // height : end * whole.shape[2] // height] for whole in inputs)
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype != torch.float32):
            output[:, :, rows] = function(*parts)[:, :, rows.start - start : rows.stop - start]

    list(workers.map(fill, _bands(output, 4 * min(1, output.numel() / inputs[0].numel()))))
    return output


def _block(workers: Executor, block: FoldedBlock, z: Tensor, hidden: Tensor) -> None:
    """Eq. 9, in place."""
    _, channels, height, _ = z.shape
    layers = (block.mix, block.depthwise, block.expand, block.contract)
    (mix, depthwise, expand, contract), score = (_cast(layer, z) for layer in layers), block.score[None].to(z.dtype)
    # Mirroring each band would copy it, so the two columns at either side are computed apart.
    narrow = z if z.shape[3] <= 8 else torch.cat([z[..., :4], z[..., -4:]], 3)
    sides = _convolve(_convolve(F.pad(narrow, (2, 2, 2, 2), mode="reflect"), mix), depthwise, relu=True)

    def spatial(rows: slice) -> Tensor:
        """Fill the band of ``hidden``. Returns its softmax-weighted mean, and the log of its weights' sum."""
        band, missing = z[:, :, max(0, rows.start - 2) : rows.stop + 2], (2 - rows.start, rows.stop + 2 - height)
        if max(missing) > 0:
            band = F.pad(band, (0, 0, max(0, missing[0]), max(0, missing[1])), mode="reflect")
        band = _convolve(_convolve(band, mix), depthwise, relu=True, padding=2)
        band[..., :2], band[..., -2:] = sides[:, :, rows, :2], sides[:, :, rows, -2:]
        hidden[:, :, rows] = band
        pixels = band.permute(0, 2, 3, 1).reshape(-1, channels)
        scores = (score @ pixels.T)[0].float()
        weights = scores.softmax(0)
        return torch.cat([(weights[None].to(z.dtype) @ pixels)[0].float(), (scores.max() - weights.max().log())[None]])

    parts = torch.stack(list(workers.map(spatial, _bands(z, 2))))
    gate = block.excite(parts[:, -1].softmax(0) @ parts[:, :-1]).detach()
    project = _cast(Affine(block.project.weight * gate[:, None, None], block.project.bias), z)

    def pointwise(rows: slice) -> None:
        band = z[:, :, rows]
        _accumulate(band, hidden[:, :, rows], project)
        _accumulate(band, _convolve(band, expand, relu=True), contract)

    list(workers.map(pointwise, _bands(z, 1, least=2)))


def _cast(layer: Affine, like: Tensor) -> Affine:
    """A layer in the type of ``like``, with its weight in oneDNN's own layout."""
    weight = layer.weight.to(like.dtype, memory_format=torch.channels_last)
    if torch.backends.mkldnn.is_available():
        groups = len(weight) if weight.shape[2] > 1 else 1
        size = [1, weight.shape[1] * groups, MIN_ROWS + 4, like.shape[3] + 4]
        weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *_UNIT, groups, size)
    return Affine(weight, layer.bias.to(like.dtype))


# oneDNN does a ReLU or a sum as it writes a convolution's output; torch.compile reaches it through the same operators.


def _convolve(features: Tensor, layer: Affine, *, relu: bool = False, padding: int = 0) -> Tensor:
    """``padding`` is columns of zeros at either side."""
    groups = features.shape[1] // layer.weight.shape[1]
    if torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._convolution_pointwise(
            features, *layer, [0, padding], *_UNIT[1:], groups, "relu" if relu else "none", [], ""
        )
    output = F.conv2d(features, *layer, padding=(0, padding), groups=groups)
    return output.relu_() if relu else output


def _accumulate(total: Tensor, features: Tensor, layer: Affine) -> None:
    if torch.backends.mkldnn.is_available():
        torch.ops.mkldnn._convolution_pointwise_.binary(total, features, *layer, *_UNIT, 1, "add", 1.0, None, [], None)
    else:
        total += F.conv2d(features, *layer)
