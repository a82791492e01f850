"""DWFormer's layers for a CPU, compiled by Numba.

A frame is cut into ``LANES`` strips side by side, one for each SIMD lane. A feature map is (rows, columns of a strip,
channels, LANES), so a pixel's neighbours are in its own lane, and no lane is idle whatever the number of channels.
"""

from typing import Any, NamedTuple

from numpy import ndarray

from udctoolbox.kernels.jit import kernel, part
from udctoolbox.kernels.lanes import (
    LANES,
    SUMS,
    add,
    from_left,
    from_right,
    lanes,
    maximum,
    put,
    repeat,
    spread,
    take,
)
from udctoolbox.kernels.parts import (
    RUN,
    Layer,
    accumulate,
    add_mlp,
    copy_pixel,
    five_taps,
    linear,
    mirrored,
    pool_row,
)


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


@kernel
def extend(rows: ndarray, columns: int, width: int) -> None:
    """Fill two more columns at either side of each strip: from its neighbour, or by mirroring at the frame's edge."""
    values, channels = lanes(rows), rows.shape[2]
    for row in range(len(rows)):
        for step in range(2):
            for channel in range(channels):
                values[row, 1 - step, channel] = from_left(values[row, columns + 1 - step, channel])
                values[row, columns + 2 + step, channel] = from_right(values[row, 2 + step, channel])
        for outside in (-2, -1, width, width + 1):
            source = mirrored(outside, width)
            for lane in range(LANES):
                column = outside - lane * columns + 2
                if not 0 <= column < columns + 4:
                    continue
                for channel in range(channels):
                    rows[row, column, channel, lane] = rows[row, source % columns + 2, channel, source // columns]


@kernel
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
                        sums = accumulate(sums, pixel, layer.weight[group, down, right], group, pixel)
                if finish:
                    sums = maximum(add(sums, take(result, group * SUMS, SUMS)), 0.0)
                put(result, group * SUMS, sums)


@part
def _depthwise(target: Any, ring: Any, top: int, layer: Layer) -> None:
    """One row, with its ReLU. The weight is (channels, 5, 5)."""
    for channel in range(len(layer.weight)):
        for run in range(len(target) // RUN):
            sums = repeat(layer.bias[channel], RUN)
            for down in range(5):
                sums = five_taps(sums, ring[(top + down) % 5, :, channel], run * RUN, layer.weight[channel, down])
            put(target[:, channel], run * RUN, maximum(sums, 0.0))


@kernel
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
            pixel = source[mirrored(top + line - 2, height), column]
            copy_pixel(copy, pixel)
            for group in range(len(mix.weight)):
                put(ring[slot, column + 2], group * SUMS, linear(mix, group, copy, pixel))
        extend(scratch.ring[slot : slot + 1], columns, width)
        if line >= 4:
            _depthwise(row, ring, line - 4, depthwise)
            pool_row(lanes(pooled), row, score, lanes(barred), lanes(scratch.scores))
            for column in range(columns):
                copy_pixel(target[line - 4, column], row[column])


@kernel
def pointwise(z: ndarray, hidden: ndarray, project: Layer, expand: Layer, contract: Layer, scratch: Scratch) -> None:
    """The rest of a block, in place. The attention's gate is in ``project``."""
    target, source, copy, wide = lanes(z), lanes(hidden), lanes(scratch.pixel), lanes(scratch.wide)
    for row in range(len(target)):
        for column in range(target.shape[1]):
            pixel, mixed = target[row, column], source[row, column]
            for group in range(len(project.weight)):
                sums = add(linear(project, group, mixed, mixed), take(pixel, group * SUMS, SUMS))
                put(pixel, group * SUMS, sums)
            add_mlp(pixel, pixel, copy, wide, expand, contract)
