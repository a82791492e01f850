"""A 5x5 depth-wise convolution with mirrored borders on (N, H, W, C) tensors, in Triton, with its gradients.

A thread owns a few channels of one column and walks down it, so each value is loaded five times and not 25.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

FORWARD = dict(VECTOR=2, UNROLL=6, ROWS=32, num_warps=2)
# An UNROLL of 2 is faster, but Triton 3.6 compiles it wrongly for a GPU: run the tests on one after any change.
WEIGHT_GRADIENT = dict(VECTOR=1, UNROLL=4, ROWS=128, num_warps=2)


@triton.jit
def mirror(index: tl.tensor, length: tl.tensor) -> Any:
    index = tl.abs(index)
    return tl.maximum(tl.where(index >= length, 2 * length - 2 - index, index), 0)


@triton.jit
def _lanes(C: tl.constexpr, VECTOR: tl.constexpr, THREADS: tl.constexpr) -> Any:
    """This program's columns (THREADS, 1) and channels (THREADS, VECTOR) of a row."""
    group = tl.program_id(0) * THREADS + tl.arange(0, THREADS)[:, None]
    return group // (C // VECTOR), group % (C // VECTOR) * VECTOR + tl.arange(0, VECTOR)[None, :]


@triton.jit(do_not_specialize=["height", "width"])
def _correlate(
    INPUT: tl.tensor,
    WEIGHT: tl.tensor,
    BIAS: tl.tensor,
    OUTPUT: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.constexpr,
    GROW: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS: tl.constexpr,
    UNROLL: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """GROW 0: ReLU of the mirrored correlation. GROW 2: the full correlation of the input extended with zeros."""
    x, c = _lanes(C, VECTOR, THREADS)
    out_height, out_width = height + 2 * GROW, width + 2 * GROW
    INPUT += tl.program_id(2).to(tl.int64) * height * width * C
    OUTPUT += tl.program_id(2).to(tl.int64) * out_height * out_width * C
    top = tl.program_id(1) * ROWS
    weights, columns, inside = (), (), ()
    for k in tl.static_range(25):
        weights = weights + (tl.load(WEIGHT + k * C + c),)
    for k in tl.static_range(5):
        column = x + k - 2 - GROW
        columns = columns + (mirror(column, width) * C + c,)
        inside = inside + ((column >= 0) & (column < width),)
    start = tl.zeros_like(weights[0]) if GROW else tl.load(BIAS + c)
    a0, a1, a2, a3 = start, start, start, start  # the sums of four output rows that are under way
    for first in range(top - 2, tl.minimum(top + ROWS, out_height) + 2, UNROLL):
        values = ()
        for r in tl.static_range(UNROLL):  # all loads come first, so that their latencies overlap
            y = first + r - GROW
            row = INPUT + mirror(y, height).to(tl.int64) * width * C
            for k in tl.static_range(5):
                if GROW:
                    value = tl.load(row + columns[k], mask=inside[k] & (y >= 0) & (y < height), other=0.0)
                else:
                    value = tl.load(row + columns[k])
                values = values + (value,)
        for r in tl.static_range(UNROLL):
            a4 = start
            for k in tl.static_range(5):
                v = values[5 * r + k].to(start.dtype)
                a0 += v * weights[20 + k]
                a1 += v * weights[15 + k]
                a2 += v * weights[10 + k]
                a3 += v * weights[5 + k]
                a4 += v * weights[k]
            y = first + r - 2
            done = a0 if GROW else tl.where(a0 < 0, tl.zeros_like(a0), a0)
            live = (y >= top) & (y < top + ROWS) & (y < out_height) & (x < out_width)
            tl.store(OUTPUT + y.to(tl.int64) * out_width * C + (x * C + c), done.to(OUTPUT.dtype.element_ty), mask=live)
            a0, a1, a2, a3 = a1, a2, a3, a4


@triton.jit(do_not_specialize=["height", "width"])
def _weight_gradient(
    INPUT: tl.tensor,
    GRADIENT: tl.tensor,
    PARTS: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS: tl.constexpr,
    UNROLL: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each column's share of the 25 sums. They are added up afterwards, in a fixed order."""
    x, c = _lanes(C, VECTOR, THREADS)
    image = tl.program_id(2).to(tl.int64) * height * width * C
    top = tl.program_id(1) * ROWS
    bottom = tl.minimum(top + ROWS, height)
    zero = tl.zeros([THREADS, VECTOR], tl.float32)
    sums, columns = (), ()
    for _ in tl.static_range(25):
        sums = sums + (zero,)
    for k in tl.static_range(5):
        columns = columns + (mirror(x + k - 2, width) * C + c,)
    g0, g1, g2, g3 = zero, zero, zero, zero  # the gradients of the last four output rows
    for first in range(top - 2, bottom + 2, UNROLL):
        values, gradients = (), ()
        for r in tl.static_range(UNROLL):
            y = first + r + 2
            at = GRADIENT + image + y.to(tl.int64) * width * C + (x * C + c)
            gradients = gradients + (tl.load(at, mask=(y < bottom) & (x < width), other=0.0),)
            row = INPUT + image + mirror(first + r, height).to(tl.int64) * width * C
            for k in tl.static_range(5):
                values = values + (tl.load(row + columns[k]),)
        for r in tl.static_range(UNROLL):
            window = (gradients[r].to(tl.float32), g3, g2, g1, g0)
            updated = ()
            for tap in tl.static_range(25):
                updated = updated + (sums[tap] + values[5 * r + tap % 5].to(tl.float32) * window[tap // 5],)
            sums = updated
            g0, g1, g2, g3 = g1, g2, g3, window[0]
    PARTS += (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)).to(tl.int64) * 25 * width * C
    for tap in tl.static_range(25):
        tl.store(PARTS + tap * width * C + (x * C + c), sums[tap], mask=x < width)


def _launch(shape: torch.Size, tuning: dict[str, int]) -> tuple[tuple[int, int, int], dict[str, int]]:
    count, height, width, channels = shape
    vector, threads = math.gcd(tuning["VECTOR"], channels), 32 * tuning["num_warps"]
    grid = (math.ceil(width * channels / (vector * threads)), math.ceil(height / tuning["ROWS"]), count)
    return grid, tuning | dict(C=channels, VECTOR=vector, THREADS=threads)


def correlate(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With a bias, the layer and its ReLU; without, the full correlation. Sums have the type of ``weight`` (25, C)."""
    count, height, width, channels = features.shape
    grow = 2 if bias is None else 0
    output = features.new_empty(count, height + 2 * grow, width + 2 * grow, channels)
    grid, options = _launch(output.shape, FORWARD)
    _correlate[grid](features, weight, bias, output, height, width, GROW=grow, **options)
    return output


@torch.library.custom_op("udctoolbox::depthwise_gradients", mutates_args=())
def _gradients(gradient: Tensor, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Those of the padded input, and of the weight column by column. ``weight`` comes flipped."""
    gradient, (_, height, width, channels) = gradient.contiguous(), features.shape
    grid, options = _launch(features.shape, WEIGHT_GRADIENT)
    parts = weight.new_empty(grid[1] * grid[2], 25, width, channels)
    _weight_gradient[grid](features.contiguous(), gradient, parts, height, width, **options)
    return correlate(gradient, weight.contiguous(), None), parts


@_gradients.register_fake
def _(gradient: Tensor, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    count, height, width, channels = features.shape
    parts = weight.new_empty(count * math.ceil(height / WEIGHT_GRADIENT["ROWS"]), 25, width, channels)
    return features.new_empty(count, height + 4, width + 4, channels), parts


def gradients(gradient: Tensor, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Those of the features and of the weight, from the gradient before the ReLU."""
    padded, parts = _gradients(gradient, features, weight.flip(0))
    return _unmirror(_unmirror(padded, 1), 2), parts.sum(0).sum(1)


def _unmirror(padded: Tensor, axis: int) -> Tensor:
    """The adjoint of mirroring two pixels along an axis."""
    length, inner = padded.shape[axis] - 4, (0, 0) * (3 - axis)
    before = F.pad(padded.narrow(axis, 0, 2).flip(axis), (*inner, 1, length - 3))
    after = F.pad(padded.narrow(axis, length + 2, 2).flip(axis), (*inner, length - 3, 1))
    return padded.narrow(axis, 2, length) + before + after
