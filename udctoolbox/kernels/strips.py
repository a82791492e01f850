"""DWFormer's layers for a CPU, compiled by Numba.

A frame is cut into ``LANES`` strips side by side, one for each SIMD lane. A feature map is (rows, columns of a strip,
channels, LANES), so a pixel's neighbours are in its own lane, and no lane is idle whatever the number of channels.
That number is a multiple of ``SUMS``. Where a map holds bfloat16, two channels share an element, as do their weights.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from numba import njit
from numpy import ndarray

from udctoolbox.kernels.lanes import (
    LANES,
    SUMS,
    add,
    add_product,
    from_left,
    from_right,
    lanes,
    maximum,
    prefetch,
    put,
    spread,
    take,
)

RUN = SUMS // 3
"""The columns that the depth-wise layer computes at once."""
_SPAN = RUN + 4


class Layer(NamedTuple):
    weight: ndarray
    """(groups of outputs, inputs, SUMS); in ``convolve``, with the kernel's rows and columns after the groups."""
    bias: ndarray
    """(groups, SUMS)"""


class Scratch(NamedTuple):
    """One thread's working memory."""

    ring: ndarray
    """The last five rows of the depth-wise layer's input, with two more columns at either side."""
    row: ndarray
    """Its output, in whole runs."""
    scores: ndarray
    pixel: ndarray
    """The input of a layer, in that layer's precision."""
    wide: ndarray
    """The inside of the MLP."""


_OPTIONS: dict[str, Any] = dict(_nrt=False, no_cfunc_wrapper=True, error_model="numpy")  # none allocates or raises
_INLINE: dict[str, Any] = dict(forceinline=True, no_cpython_wrapper=True)
_part = njit(**_OPTIONS, **_INLINE)


def _kernel(function: Callable[..., None]) -> Any:
    kernel = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # there may be no folder to write to
        kernel.enable_caching()
    return kernel


def is_on_disk() -> bool:
    """Whether an earlier process has left the compiled kernels in Numba's cache."""
    return bool(folder := spatial.stats.cache_path) and any(Path(folder).glob("strips.spatial-*.nbi"))


@_part
def _accumulate(sums: Any, pixel: Any, weight: ndarray, group: int, streamed: Any) -> Any:
    """Meanwhile the pixel after ``streamed`` arrives from memory, a part with each group."""
    ahead = len(streamed) + group * len(weight) % len(streamed)
    for channel in range(len(weight)):
        prefetch(streamed, ahead + channel)
        sums = add_product(sums, pixel[channel], take(weight[channel], 0, SUMS))
    return sums


@_part
def _linear(layer: Layer, group: int, pixel: Any, streamed: Any) -> Any:
    return _accumulate(spread(take(layer.bias[group], 0, SUMS)), pixel, layer.weight[group], group, streamed)


@_part
def _copy(target: Any, pixel: Any) -> None:
    for group in range(len(pixel) // SUMS):
        put(target, group * SUMS, take(pixel, group * SUMS, SUMS))


@_part
def _mirrored(position: int, length: int) -> int:
    return length - 1 - abs(length - 1 - abs(position))


@_part
def _exp(value: Any) -> Any:
    """For values up to 0: Taylor's series for a 64th of the value, squared six times."""
    small, result = maximum(value, -40.0) * (1 / 64), spread(1.0)
    for order in range(7, 0, -1):
        result = add_product(1.0, result, small * (1 / order))
    for _ in range(6):
        result = result * result
    return result


@_kernel
def extend(rows: ndarray, columns: int, width: int) -> None:
    """Fill two more columns at either side of each strip: from its neighbour, or by mirroring at the frame's edge."""
    values, channels = lanes(rows), rows.shape[2]
    for row in range(len(rows)):
        for step in range(2):
            for channel in range(channels):
                values[row, 1 - step, channel] = from_left(values[row, columns + 1 - step, channel])
                values[row, columns + 2 + step, channel] = from_right(values[row, 2 + step, channel])
        for outside in (-2, -1, width, width + 1):
            source = _mirrored(outside, width)
            for lane in range(LANES):
                column = outside - lane * columns + 2
                for channel in range(channels * (0 <= column < columns + 4)):
                    rows[row, column, channel, lane] = rows[row, source % columns + 2, channel, source // columns]


@_kernel
def convolve(output: ndarray, features: ndarray, layer: Layer, stride: int, finish: bool) -> None:
    """A convolution without padding. With ``finish``, it is added to ``output``, and a ReLU follows."""
    target, source = lanes(output), lanes(features)
    for row in range(len(target)):
        for column in range(target.shape[1]):
            result = target[row, column]
            for group in range(len(layer.weight)):
                sums = spread(take(layer.bias[group], 0, SUMS))
                for down in range(layer.weight.shape[1]):
                    for right in range(layer.weight.shape[2]):
                        pixel = source[stride * row + down, stride * column + right]
                        sums = _accumulate(sums, pixel, layer.weight[group, down, right], group, pixel)
                if finish:
                    sums = maximum(add(sums, take(result, group * SUMS, SUMS)), 0.0)
                put(result, group * SUMS, sums)


@_part
def _depthwise(target: Any, ring: Any, top: int, layer: Layer) -> None:
    """One row, with its ReLU. The weight is (channels, 5, 5), and the bias (channels, RUN)."""
    for channel in range(len(layer.weight)):
        for run in range(len(target) // RUN):
            sums = spread(take(layer.bias[channel], 0, RUN))
            for down in range(5):
                line, taps = take(ring[(top + down) % 5, :, channel], run * RUN, _SPAN), layer.weight[channel, down]
                sums = add_product(sums, line[:-4], taps[0])
                sums = add_product(sums, line[1:-3], taps[1])
                sums = add_product(sums, line[2:-2], taps[2])
                sums = add_product(sums, line[3:-1], taps[3])
                sums = add_product(sums, line[4:], taps[4])
            put(target[:, channel], run * RUN, maximum(sums, 0.0))


@_part
def _pool(totals: Any, row: Any, score: ndarray, barred: Any, weights: Any) -> None:
    """Add a row to ACA's running softmax: each channel's weighted sum, the weights' sum, and the highest score."""
    channels = len(score)
    best = totals[channels + 1]
    for column in range(len(barred)):
        weight = barred[column]
        for channel in range(channels):
            weight = add_product(weight, row[column, channel], score[channel])
        weights[column], best = weight, maximum(weight, best)
    kept = _exp(totals[channels + 1] - best)
    total = totals[channels] * kept
    for column in range(len(barred)):
        weights[column] = _exp(weights[column] - best)
        total = add(total, weights[column])
    totals[channels], totals[channels + 1] = total, best
    for group in range(channels // SUMS):
        sums = add_product(0.0, take(totals, group * SUMS, SUMS), kept)
        for column in range(len(barred)):
            sums = add_product(sums, take(row[column], group * SUMS, SUMS), weights[column])
        put(totals, group * SUMS, sums)


@_kernel
def spatial(
    hidden: ndarray,
    pooled: ndarray,
    z: ndarray,
    top: int,
    width: int,
    barred: ndarray,
    mix: Layer,
    depthwise: Layer,
    score: ndarray,
    scratch: Scratch,
) -> None:
    """A block up to its attention, for the band of ``z`` that starts at ``top`` and is as high as ``hidden``.

    ``barred`` (columns, LANES) is added to the scores, to leave out what lies beyond the frame's ``width``.
    """
    source, target = lanes(z), lanes(hidden)
    ring, row, copy = lanes(scratch.ring), lanes(scratch.row), lanes(scratch.pixel)
    height, columns = source.shape[:2]
    for line in range(len(target) + 4):
        slot = line % 5
        for column in range(columns):
            pixel = source[_mirrored(top + line - 2, height), column]
            _copy(copy, pixel)
            for group in range(len(mix.weight)):
                put(ring[slot, column + 2], group * SUMS, _linear(mix, group, copy, pixel))
        extend(scratch.ring[slot : slot + 1], columns, width)
        if line >= 4:
            _depthwise(row, ring, line - 4, depthwise)
            _pool(lanes(pooled), row, score, lanes(barred), lanes(scratch.scores))
            for column in range(columns):
                _copy(target[line - 4, column], row[column])


@_kernel
def pointwise(z: ndarray, hidden: ndarray, project: Layer, expand: Layer, contract: Layer, scratch: Scratch) -> None:
    """The rest of a block, in place. The attention's gate is in ``project``."""
    target, source, copy, wide = lanes(z), lanes(hidden), lanes(scratch.pixel), lanes(scratch.wide)
    for row in range(len(target)):
        for column in range(target.shape[1]):
            pixel, mixed = target[row, column], source[row, column]
            for group in range(len(project.weight)):
                sums = add(_linear(project, group, mixed, mixed), take(pixel, group * SUMS, SUMS))
                put(pixel, group * SUMS, sums)
                put(copy, group * SUMS, sums)
            for group in range(len(expand.weight)):
                put(wide, group * SUMS, maximum(_linear(expand, group, copy, pixel), 0.0))
            for group in range(len(contract.weight)):
                put(pixel, group * SUMS, add(_linear(contract, group, wide, wide), take(pixel, group * SUMS, SUMS)))
