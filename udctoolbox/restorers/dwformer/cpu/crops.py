"""The layers of a DWFormer block and their gradients, for training on a CPU, compiled by Numba.

The lanes hold strips of several crops. A map is (pixels, channels, LANES), where the pixels run over groups of crops,
rows and a strip's columns. A thread does the items from ``start`` to ``stop``, with sums and scratch of its own.
"""

from typing import Any

from numpy import ndarray

from udctoolbox.restorers.dwformer.cpu.jit import kernel, part
from udctoolbox.restorers.dwformer.cpu.lanes import (
    SUMS,
    across,
    add,
    add_product,
    from_left,
    from_right,
    if_positive,
    lanes,
    maximum,
    multiply,
    prefetch,
    put,
    put_half,
    repeat,
    spread,
    take,
)
from udctoolbox.restorers.dwformer.cpu.parts import (
    RUN,
    Layer,
    add_mlp,
    copy_pixel,
    exp,
    five_taps,
    linear,
    mirrored,
    pool_row,
)

CHUNK = 32
"""Pixels that are gathered for each pass over a weight's gradient."""


@part
def _add_to(totals: Any, at: int, values: Any, factors: Any) -> None:
    put(totals, at, add_product(take(totals, at, SUMS), values, factors))


@part
def _paired(chunk: Any) -> bool:
    """A chunk is (channels, CHUNK + 1), or half as long with two pixels to a pair. The odd length suits the cache."""
    return chunk.shape[1] <= CHUNK


@part
def _keep(chunk: Any, pixel: int, at: int, values: Any) -> None:
    put_half(chunk[:, pixel // 2 if _paired(chunk) else pixel], at, values, pixel & 1)


@kernel
def _outer(totals: ndarray, first: ndarray, second: ndarray, count: int) -> None:
    """Add the products of each channel of ``first`` with each of ``second``, over ``count`` pixels of chunks."""
    rows, columns = lanes(first), lanes(second)
    for row in range(len(rows) // RUN):
        for column in range(len(columns) // 3):
            left = middle = right = repeat(0.0, RUN)
            for pixel in range((count + 1) // 2 if _paired(rows) else count):
                values, factors = take(rows[:, pixel], row * RUN, RUN), take(columns[:, pixel], 3 * column, 3)
                left, middle = add_product(left, values, factors[0]), add_product(middle, values, factors[1])
                right = add_product(right, values, factors[2])
            for index in range(RUN):
                totals[row * RUN + index, 3 * column] += across(left[index])
                totals[row * RUN + index, 3 * column + 1] += across(middle[index])
                totals[row * RUN + index, 3 * column + 2] += across(right[index])


@kernel
def moments(start: int, stop: int, sums: ndarray, features: ndarray) -> None:
    source, totals = lanes(features), lanes(sums)
    for pixel in range(start, stop):
        for at in range(0, source.shape[1], SUMS):
            values = take(source[pixel], at, SUMS)
            _add_to(totals[0], at, values, 1.0)
            _add_to(totals[1], at, values, values)


@kernel
def add_line(start: int, stop: int, gradient: ndarray, features: ndarray, line: ndarray) -> None:
    """What the moments add to a gradient is a straight ``line`` (2, channels) in the features."""
    target, source = lanes(gradient), lanes(features)
    for pixel in range(start, stop):
        for channel in range(source.shape[1]):
            shifted = add(target[pixel, channel], line[0, channel])
            target[pixel, channel] = add_product(shifted, source[pixel, channel], line[1, channel])


@kernel
def rearrange(start: int, stop: int, features: ndarray, plain: ndarray, into_lanes: bool) -> None:
    """Copy from or to (groups, crops of a group, rows, strips, columns, channels)."""
    _, together, height, strips, width, channels = plain.shape
    for index in range(start, stop):
        for lane in range(together * strips):
            row, column = divmod(index, width)
            pixel = plain[row // height, lane // strips, row % height, lane % strips, column]
            for channel in range(channels):
                if into_lanes:
                    features[index, channel, lane] = pixel[channel]
                else:
                    pixel[channel] = features[index, channel, lane]


@kernel
def gated(
    start: int, stop: int, copy: ndarray, output: ndarray, features: ndarray, gate: ndarray, onto: ndarray, layer: Layer
) -> None:
    """A layer on features times their group's ``gate``, plus ``onto`` unless that is empty."""
    target, source, gates, residual, inputs = lanes(output), lanes(features), lanes(gate), lanes(onto), lanes(copy)
    for index in range(start, stop):
        pixel, scale = source[index], gates[index * len(gates) // len(source)]
        for at in range(0, len(pixel), SUMS):
            put(inputs, at, multiply(take(pixel, at, SUMS), take(scale, at, SUMS)))
        for group in range(len(layer.weight)):
            sums = linear(layer, group, inputs, pixel)
            put(
                target[index], group * SUMS, add(sums, take(residual[index], group * SUMS, SUMS)) if len(onto) else sums
            )


@kernel
def gated_back(
    start: int,
    stop: int,
    for_weight: ndarray,
    for_bias: ndarray,
    for_gate: ndarray,
    copy: ndarray,
    chunks: ndarray,
    result: ndarray,
    onto: bool,
    gradient: ndarray,
    features: ndarray,
    gate: ndarray,
    transposed: Layer,
) -> None:
    """The features' gradient is put in ``result``, or with ``onto`` added to it."""
    target, given, source, gates = lanes(result), lanes(gradient), lanes(features), lanes(gate)
    inputs, kept = lanes(copy), lanes(chunks)
    for first in range(start, stop, CHUNK):
        for index in range(first, min(first + CHUNK, stop)):
            crops = index * len(gates) // len(source)
            copy_pixel(inputs, given[index])
            for group in range(len(transposed.weight)):
                at = group * SUMS
                sums = linear(transposed, group, inputs, source[index])
                values, scale = take(source[index], at, SUMS), take(gates[crops], at, SUMS)
                _add_to(lanes(for_gate)[crops], at, sums, values)
                sums = multiply(sums, scale)
                put(target[index], at, add(sums, take(target[index], at, SUMS)) if onto else sums)
                _keep(kept[1], index - first, at, multiply(values, scale))
                _keep(kept[0], index - first, at, take(given[index], at, SUMS))
                _add_to(lanes(for_bias), at, take(given[index], at, SUMS), 1.0)
        _outer(for_weight, chunks[0], chunks[1], min(CHUNK, stop - first))


@kernel
def mlp(
    start: int,
    stop: int,
    copy: ndarray,
    wide: ndarray,
    output: ndarray,
    features: ndarray,
    expand: Layer,
    contract: Layer,
) -> None:
    for index in range(start, stop):
        add_mlp(lanes(output)[index], lanes(features)[index], lanes(copy), lanes(wide), expand, contract)


@kernel
def mlp_back(
    start: int,
    stop: int,
    for_weights: ndarray,
    for_inner_bias: ndarray,
    for_bias: ndarray,
    copies: ndarray,
    wide: ndarray,
    chunks: ndarray,
    wide_chunks: ndarray,
    gradient: ndarray,
    features: ndarray,
    layers: tuple[Layer, Layer, Layer],
) -> None:
    """In place. ``layers`` are the first, to compute the inside again, and the transposes of the second and first."""
    given, source = lanes(gradient), lanes(features)
    inputs, inner, kept, kept_wide = lanes(copies), lanes(wide), lanes(chunks), lanes(wide_chunks)
    for first in range(start, stop, CHUNK):
        for index in range(first, min(first + CHUNK, stop)):
            for at in range(0, source.shape[1], SUMS):
                values, arriving = take(source[index], at, SUMS), take(given[index], at, SUMS)
                put(inputs[0], at, values)
                _keep(kept[0], index - first, at, values)
                put(inputs[1], at, arriving)
                _keep(kept[1], index - first, at, arriving)
                _add_to(lanes(for_bias), at, arriving, 1.0)
            for group in range(len(layers[0].weight)):
                at, active = group * SUMS, maximum(linear(layers[0], group, inputs[0], source[index]), 0.0)
                _keep(kept_wide[1], index - first, at, active)
                sums = if_positive(active, linear(layers[1], group, inputs[1], given[index]), 0.0)
                put(inner, at, sums)
                _keep(kept_wide[0], index - first, at, sums)
                _add_to(lanes(for_inner_bias), at, sums, 1.0)
            for group in range(len(layers[2].weight)):
                sums = linear(layers[2], group, inner, inner)
                put(given[index], group * SUMS, add(sums, take(given[index], group * SUMS, SUMS)))
        for which in range(2):
            _outer(for_weights[which], wide_chunks[which], chunks[which], min(CHUNK, stop - first))


@kernel
def pool(
    start: int, stop: int, sums: ndarray, weights: ndarray, zeros: ndarray, features: ndarray, score: ndarray
) -> None:
    """For features (rows of all groups, columns, channels, LANES)."""
    source, totals = lanes(features), lanes(sums)
    for row in range(start, stop):
        pool_row(totals[row * len(totals) // len(source)], source[row], score, lanes(zeros), lanes(weights))


@kernel
def pool_back(
    start: int, stop: int, for_score: ndarray, gradient: ndarray, features: ndarray, score: ndarray, facts: ndarray
) -> None:
    """``facts``: the pooled mean's gradient; then, negated, its product with the mean, and the softmax's log sum."""
    given, source, totals = lanes(gradient), lanes(features), lanes(for_score)
    channels = len(score)
    for index in range(start, stop):
        pixel, known = source[index], lanes(facts)[index * len(facts) // len(source)]
        logit, agreement = known[channels + 1], known[channels]
        for channel in range(channels):
            logit = add_product(logit, pixel[channel], score[channel])
            agreement = add_product(agreement, pixel[channel], known[channel])
        weight = exp(logit)
        for_logit = multiply(weight, agreement)
        for channel in range(channels):
            totals[channel] = add_product(totals[channel], pixel[channel], for_logit)
            direct = add_product(given[index, channel], known[channel], weight)
            given[index, channel] = add_product(direct, for_logit, score[channel])


@part
def _surround(plane: Any, source: Any, channel: int, edges: Any) -> None:
    """One channel of (rows, columns, channels), with two more pixels all round. ``edges`` marks the outer strips."""
    height, width = source.shape[:2]
    for row in range(height + 4):
        line, pixels = plane[row], source[mirrored(row - 2, height), :, channel]
        for column in range(width):
            prefetch(pixels, column + 4 * width)
            line[column + 2] = pixels[column]
        for step in range(1, 3):
            line[2 - step] = if_positive(edges[0], line[2 + step], from_left(line[width + 2 - step]))
            line[width + 1 + step] = if_positive(edges[1], line[width + 1 - step], from_right(line[1 + step]))


@kernel
def _filter(output: ndarray, plane: ndarray, height: int, width: int, taps: ndarray, bias: float) -> None:
    target, source = lanes(output), lanes(plane)
    for row in range(height):
        for at in range(0, width, RUN):
            sums = repeat(bias, RUN)
            for down in range(5):
                sums = five_taps(sums, source[row + down], at, taps[down])
            put(target[row], at, sums)


@kernel
def depthwise(
    start: int, stop: int, planes: ndarray, output: ndarray, features: ndarray, layer: Layer, edges: ndarray
) -> None:
    """With its ReLU. The maps are (groups, rows, columns, channels, LANES), and an item is a channel of a group."""
    target, source, scratch = lanes(output), lanes(features), lanes(planes)
    height, width, channels = source.shape[1:]
    for item in range(start, stop):
        group, channel = item // channels, item % channels
        _surround(scratch[0], source[group], channel, lanes(edges))
        _filter(planes[1], planes[0], height, width, layer.weight[channel], layer.bias[channel])
        for row in range(height):
            for column in range(width):
                target[group, row, column, channel] = maximum(scratch[1, row, column], 0.0)


@kernel
def depthwise_back(
    start: int,
    stop: int,
    for_taps: ndarray,
    planes: ndarray,
    gradient: ndarray,
    output: ndarray,
    features: ndarray,
    flipped: ndarray,
    edges: ndarray,
) -> None:
    """In place. ``for_taps`` is (channels, 26), with the bias last. ``planes[1]`` is zero outside the crop."""
    given, source, active = lanes(gradient), lanes(features), lanes(output)
    plane, arriving, outer = lanes(planes)[0], lanes(planes)[1], lanes(edges)
    height, width, channels = source.shape[1:]
    for item in range(start, stop):
        group, channel, total = item // channels, item % channels, spread(0.0)
        for row in range(height):
            tests, values = active[group, row, :, channel], given[group, row, :, channel]
            for column in range(width):
                prefetch(tests, column + 4 * width)
                prefetch(values, column + 4 * width)
                arriving[row + 4, column + 4] = value = if_positive(tests[column], values[column], 0.0)
                total = add(total, value)
        for_taps[channel, 25] += across(total)
        _surround(plane, source[group], channel, outer)
        for down in range(5):
            sums = repeat(0.0, 5)
            for row in range(height):
                for column in range(width):
                    sums = add_product(sums, take(plane[row + down], column, 5), arriving[row + 4, column + 4])
            for right in range(5):
                for_taps[channel, 5 * down + right] += across(sums[right])
        _filter(planes[0], planes[1], height + 4, width + 4, flipped[channel], 0.0)
        _fold(given[group], plane, channel, outer)


@part
def _fold(target: Any, plane: Any, channel: int, edges: Any) -> None:
    """The adjoint of ``_surround``."""
    height, width = target.shape[:2]
    for row in (0, 1, height + 2, height + 3):
        inside = mirrored(row - 2, height) + 2
        for column in range(width + 4):
            plane[inside, column] = add(plane[inside, column], plane[row, column])
    for row in range(height):
        line = plane[row + 2]
        for step in range(2, 0, -1):
            left, right = line[2 - step], line[width + 1 + step]
            line[2 + step] = add(line[2 + step], if_positive(edges[0], left, 0.0))
            line[width + 2 - step] = add(line[width + 2 - step], if_positive(edges[1], 0.0, from_right(left)))
            line[width + 1 - step] = add(line[width + 1 - step], if_positive(edges[1], right, 0.0))
            line[1 + step] = add(line[1 + step], if_positive(edges[0], 0.0, from_left(right)))
        for column in range(width):
            target[row, column, channel] = line[column + 2]
