"""DWFormer's layers for a CPU, compiled by Numba.

A frame is cut into ``LANES`` strips side by side, one for each SIMD lane. A feature map is (rows, columns of a strip,
channels, LANES), so a pixel's neighbours are in its own lane, and no lane is idle whatever the number of channels.
"""

from typing import Any, NamedTuple

from numpy import ndarray

from udctoolbox.restorers.dwformer.cpu.jit import kernel, part
from udctoolbox.restorers.dwformer.cpu.lanes import (
    LANES,
    SUMS,
    add,
    from_left,
    from_right,
    lanes,
    maximum,
    put,
    put_half,
    repeat,
    spread,
    take,
)
from udctoolbox.restorers.dwformer.cpu.parts import (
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

RING = 6
"""The rows that the depth-wise layer reads to compute two."""


class Stage(NamedTuple):
    """What the blocks of a stage work on."""

    z: ndarray
    hidden: ndarray
    """The input of the attention."""
    pending: ndarray
    """For each row, whether the last block's ``Tail`` has yet to be applied to it."""
    width: int
    barred: ndarray
    """(columns, LANES), added to the scores to leave out what lies beyond the frame's ``width``."""


class Head(NamedTuple):
    """A block up to its attention."""

    mix: Layer
    depthwise: Layer
    """Its weight is (channels, two output rows, rows of taps or pairs of them, 5)."""
    score: ndarray


class Tail(NamedTuple):
    """The rest of a block. The attention's gate is in ``project``."""

    project: Layer
    expand: Layer
    contract: Layer


class Scratch(NamedTuple):
    """One thread's working memory."""

    ring: ndarray
    """The depth-wise layer's input, with two more columns at either side. In bfloat16, two rows share an element."""
    rows: ndarray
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
def convert(output: ndarray, features: ndarray) -> None:
    """Copy a map into the precision of ``output``."""
    target, source = lanes(output), lanes(features)
    for row in range(len(source)):
        for column in range(source.shape[1]):
            copy_pixel(target[row, column], source[row, column])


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


@kernel
def pointwise(stage: Stage, top: int, bottom: int, tail: Tail, scratch: Scratch) -> None:
    """Finish a block in place, on those of the rows that are pending."""
    target, source, copy, wide = lanes(stage.z), lanes(stage.hidden), lanes(scratch.pixel), lanes(scratch.wide)
    for row in range(top, min(bottom, len(target))):
        if not stage.pending[row]:
            continue
        stage.pending[row] = False
        for column in range(target.shape[1]):
            pixel, mixed = target[row, column], source[row, column]
            for group in range(len(tail.project.weight)):
                sums = add(linear(tail.project, group, mixed, mixed), take(pixel, group * SUMS, SUMS))
                put(pixel, group * SUMS, sums)
            add_mlp(pixel, pixel, copy, wide, tail.expand, tail.contract)


@part
def _slot(ring: Any, line: int) -> int:
    return line % RING * len(ring) // RING


@part
def _depthwise(target: Any, ring: Any, top: int, layer: Layer) -> None:
    """Two rows, with their ReLU."""
    step = RING // len(ring)
    for channel in range(len(layer.weight)):
        taps, lines = layer.weight[channel], ring[:, :, channel]
        for run in range(target.shape[1] // RUN):
            upper = lower = repeat(layer.bias[channel], RUN)
            for down in range(taps.shape[1]):
                upper = five_taps(upper, lines[_slot(ring, top + down * step)], run * RUN, taps[0, down])
                lower = five_taps(lower, lines[_slot(ring, top + down * step + 1)], run * RUN, taps[1, down])
            put(target[0, :, channel], run * RUN, maximum(upper, 0.0))
            put(target[1, :, channel], run * RUN, maximum(lower, 0.0))


@kernel
def spatial(stage: Stage, top: int, bottom: int, pooled: ndarray, last: Tail, head: Head, scratch: Scratch) -> None:
    """Begin a block on a band of rows, finishing the ``last`` one on each row just before, while it is in the cache.

    The two rows at either end of every band must not be pending, since the next band reads them too.
    """
    source, target = lanes(stage.z), lanes(stage.hidden)
    ring, rows, copy = lanes(scratch.ring), lanes(scratch.rows), lanes(scratch.pixel)
    height, columns = source.shape[:2]
    count = min(bottom, height) - top
    for line in range(count + count % 2 + 4):
        row, slot = mirrored(top + min(line, count + 3) - 2, height), _slot(ring, line)
        pointwise(stage, row, row + 1, last, scratch)
        for column in range(columns):
            pixel = source[row, column]
            copy_pixel(copy, pixel)
            for group in range(len(head.mix.weight)):
                put_half(ring[slot, column + 2], group * SUMS, linear(head.mix, group, copy, pixel), line % 2)
        if _slot(ring, line + 1) != slot:
            extend(scratch.ring[slot : slot + 1], columns, stage.width)
        first = line + 1 - RING
        if first >= 0 and line % 2:
            _depthwise(rows, ring, first, head.depthwise)
            for index in range(min(2, count - first)):
                pool_row(lanes(pooled), rows[index], head.score, lanes(stage.barred), lanes(scratch.scores))
                for column in range(columns):
                    copy_pixel(target[top + first + index, column], rows[index, column])
