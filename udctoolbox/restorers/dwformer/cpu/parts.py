"""What the CPU's kernels are built from.

A pixel is an array (channels,) of ``Lanes``, and its channels are a multiple of ``SUMS``. Where it holds bfloat16, two
channels share an element, as do their weights.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from udctoolbox.restorers.dwformer.cpu.jit import part
from udctoolbox.restorers.dwformer.cpu.lanes import (
    SUMS,
    add,
    add_product,
    maximum,
    multiply,
    prefetch,
    put,
    spread,
    subtract,
    take,
)

RUN = SUMS // 3
"""The columns that the depth-wise layer computes at once."""
LOWEST = -1e30
"""A score that a softmax gives no weight."""
_SPAN = RUN + 4


class Layer(NamedTuple):
    weight: ndarray
    """(groups of outputs, inputs, SUMS); in ``convolve``, with the kernel's rows and columns after the groups."""
    bias: ndarray
    """(groups, SUMS)"""


@part
def accumulate(sums: Any, pixel: Any, weight: ndarray, group: int, streamed: Any) -> Any:
    """Meanwhile the pixel after ``streamed`` arrives from memory, a part with each group."""
    ahead = len(streamed) + group * len(weight) % len(streamed)
    for channel in range(len(weight)):
        prefetch(streamed, ahead + channel)
        sums = add_product(sums, pixel[channel], take(weight[channel], 0, SUMS))
    return sums


@part
def linear(layer: Layer, group: int, pixel: Any, streamed: Any) -> Any:
    return accumulate(spread(take(layer.bias[group], 0, SUMS)), pixel, layer.weight[group], group, streamed)


@part
def copy_pixel(target: Any, pixel: Any) -> None:
    for group in range(len(pixel) // SUMS):
        put(target, group * SUMS, take(pixel, group * SUMS, SUMS))


@part
def add_mlp(target: Any, pixel: Any, copy: Any, wide: Any, expand: Layer, contract: Layer) -> None:
    """Set ``target`` to the pixel plus its MLP. ``copy`` and ``wide`` are scratch, in the layers' precision."""
    copy_pixel(copy, pixel)
    for group in range(len(expand.weight)):
        put(wide, group * SUMS, maximum(linear(expand, group, copy, pixel), 0.0))
    for group in range(len(contract.weight)):
        put(target, group * SUMS, add(linear(contract, group, wide, target), take(pixel, group * SUMS, SUMS)))


@part
def mirrored(position: int, length: int) -> int:
    return length - 1 - abs(length - 1 - abs(position))


@part
def exp(value: Any) -> Any:
    """For values up to 0: Taylor's series for a 64th of the value, squared six times."""
    small, result = multiply(maximum(value, -40.0), 1 / 64), spread(1.0)
    for order in range(7, 0, -1):
        result = add_product(1.0, result, multiply(small, 1 / order))
    for _ in range(6):
        result = multiply(result, result)
    return result


@part
def pool_row(totals: Any, row: Any, score: ndarray, barred: Any, weights: Any) -> None:
    """Add a row to ACA's running softmax: each channel's weighted sum, the weights' sum, and the highest score."""
    channels = len(score)
    best = totals[channels + 1]
    for column in range(len(barred)):
        weight = barred[column]
        for channel in range(channels):
            weight = add_product(weight, row[column, channel], score[channel])
        weights[column], best = weight, maximum(weight, best)
    kept = exp(subtract(totals[channels + 1], best))
    total = multiply(totals[channels], kept)
    for column in range(len(barred)):
        weights[column] = exp(subtract(weights[column], best))
        total = add(total, weights[column])
    totals[channels], totals[channels + 1] = total, best
    for group in range(channels // SUMS):
        sums = multiply(take(totals, group * SUMS, SUMS), kept)
        for column in range(len(barred)):
            sums = add_product(sums, take(row[column], group * SUMS, SUMS), weights[column])
        put(totals, group * SUMS, sums)


@part
def five_taps(sums: Any, row: Any, start: int, taps: ndarray) -> Any:
    """Add one row of a depth-wise kernel to a run of sums."""
    line = take(row, start, _SPAN)
    sums = add_product(add_product(sums, line[:-4], taps[0]), line[1:-3], taps[1])
    return add_product(add_product(add_product(sums, line[2:-2], taps[2]), line[3:-1], taps[3]), line[4:], taps[4])


def aligned(*shape: int, make: Callable[..., ndarray] = np.zeros) -> ndarray:
    """An array that starts on a cache line. A large one takes no memory until it is used."""
    memory = make((size := math.prod(shape)) + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


def pack(weight: ndarray, bias: ndarray, bf16: bool = False) -> Layer:
    """A layer from a weight (outputs, ..., inputs) whose outputs, and for bf16 whose inputs, fill whole groups."""
    grouped = weight.reshape(-1, SUMS, *weight.shape[1:]).transpose(0, *range(2, weight.ndim + 1), 1).copy()
    return Layer(paired(grouped) if bf16 else grouped, bias.reshape(-1, SUMS))


def paired(weight: ndarray) -> ndarray:
    """Rounded to bfloat16, with neighbours along the last axis but one sharing an element."""
    rounded = weight.view(np.uint32) + (1 << 15)
    return (rounded[..., ::2, :] >> 16 | rounded[..., 1::2, :] & 0xFFFF0000).view(np.int32)
