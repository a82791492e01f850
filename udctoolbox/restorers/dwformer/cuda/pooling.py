"""ACA's softmax-weighted mean in Triton, and the trainable layer that takes it right after the depth-wise one.

Each program sums a part of an image. A part is a row of CP + 4 numbers: the weighted sum of its pixels, its largest
score, and its total weight, which is repeated to keep rows aligned. Weights are relative to that largest score.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from udctoolbox.restorers.dwformer.cuda import depthwise
from udctoolbox.restorers.dwformer.cuda.linear import launch
from udctoolbox.restorers.dwformer.cuda.mlp import pixel_block

# By the padded number of channels.
TUNING = {
    32: dict(PROGRAMS=512, PIXELS=128, num_warps=4),
    64: dict(PROGRAMS=512, PIXELS=64, num_warps=4),
    128: dict(PROGRAMS=512, PIXELS=32, num_warps=4),
}


@triton.jit
def _scores(hidden: tl.tensor, score: tl.tensor, first: tl.tensor, end: tl.tensor, PIXELS: tl.constexpr) -> Any:
    exists = first + tl.arange(0, PIXELS)[:, None] < end
    return tl.where(exists, tl.sum(hidden * score, 1, keep_dims=True), -float("inf"))


@triton.jit(do_not_specialize=["pixels"])
def _pool(
    HIDDEN: tl.tensor,
    SCORE: tl.tensor,
    PARTS: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    image, c = tl.program_id(1), tl.arange(0, CP)
    score, end = tl.load(SCORE + c, mask=c < C, other=0.0)[None, :], (image + 1) * pixels
    peak = tl.full([PIXELS, 1], -1e30, tl.float32)
    mass, total = tl.zeros([PIXELS, 1], tl.float32), tl.zeros([PIXELS, CP], tl.float32)
    for first in tl.range(image * pixels + tl.program_id(0) * PIXELS, end, tl.num_programs(0) * PIXELS, num_stages=3):
        at, live = pixel_block(first, end, C, CP, PIXELS)
        h = tl.load(HIDDEN + at, mask=live, other=0.0)
        scores = _scores(h, score, first, end, PIXELS)
        new_peak = tl.maximum(peak, scores)
        kept, added = tl.exp(peak - new_peak), tl.exp(scores - new_peak)
        total, mass, peak = total * kept + h * added, mass * kept + added, new_peak
    top = tl.max(peak)
    scale = tl.exp(peak - top)
    PARTS += (image * tl.num_programs(0) + tl.program_id(0)) * (CP + 4)
    tl.store(PARTS + c, tl.sum(total * scale, 0))
    last = tl.arange(0, 4)
    tl.store(PARTS + CP + last, tl.where(last == 0, top, tl.sum(mass * scale)))


@triton.jit(do_not_specialize=["pixels"])
def _backward(
    HIDDEN: tl.tensor,
    SCORE: tl.tensor,
    PARTS: tl.tensor,
    FOR_HIDDEN: tl.tensor,
    FOR_PARTS: tl.tensor,
    OUTPUT: tl.tensor,
    SUMS: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """The gradient before the ReLU, and a program's share of those of the depth-wise bias and of the score."""
    image, c = tl.program_id(1), tl.arange(0, CP)
    part, end = image * tl.num_programs(0) + tl.program_id(0), (image + 1) * pixels
    score, peak = tl.load(SCORE + c, mask=c < C, other=0.0)[None, :], tl.load(PARTS + part * (CP + 4) + CP)
    FOR_PARTS += part * (CP + 4)
    for_total, for_mass = tl.load(FOR_PARTS + c)[None, :], tl.load(FOR_PARTS + CP + 1)
    for_bias, for_score = tl.zeros([PIXELS, CP], tl.float32), tl.zeros([PIXELS, CP], tl.float32)
    for first in tl.range(image * pixels + tl.program_id(0) * PIXELS, end, tl.num_programs(0) * PIXELS, num_stages=3):
        at, live = pixel_block(first, end, C, CP, PIXELS)
        h, gradient = tl.load(HIDDEN + at, mask=live, other=0.0), tl.load(FOR_HIDDEN + at, mask=live, other=0.0)
        weights = tl.exp(_scores(h, score, first, end, PIXELS) - peak)
        for_scores = weights * (tl.sum(h * for_total, 1, keep_dims=True) + for_mass)
        total = tl.where(h > 0, gradient + weights * for_total + for_scores * score, 0.0)
        tl.store(OUTPUT + at, total.to(h.dtype), mask=live)
        for_bias, for_score = for_bias + total, for_score + for_scores * h
    tl.store(SUMS + 2 * part * C + c, tl.sum(for_bias, 0), mask=c < C)
    tl.store(SUMS + (2 * part + 1) * C + c, tl.sum(for_score, 0), mask=c < C)


def pool(hidden: Tensor, score: Tensor) -> Tensor:
    """The parts (N, programs, CP + 4) of contiguous features (N, pixels, C)."""
    (grid, options), parts = launch(hidden, TUNING), _empty_parts(hidden)
    _pool[grid](hidden, score, parts, **options)
    return parts


def _empty_parts(hidden: Tensor) -> Tensor:
    (programs, count), options = launch(hidden, TUNING)
    return hidden.new_empty(count, programs, options["CP"] + 4, dtype=torch.float32)


def depthwise_and_mean(features: Tensor, convolution: Any, score: Any) -> tuple[Tensor, Tensor]:
    """For (N, H, W, C): the depth-wise layer's ReLU as (N, pixels, C), and its mean (N, C) as ACA weights it."""
    channels = features.shape[3]
    weight = convolution.weight.reshape(channels, 25).T
    hidden, parts = _depthwise_pool(features, weight, convolution.bias, score.weight.flatten())
    shares = (parts[..., -4:-3].detach() + score.bias).softmax(1)  # the mean does not depend on what is subtracted
    return hidden, (parts[..., :channels] * shares).sum(1) / (parts[..., -3:-2] * shares).sum(1)


@torch.library.custom_op("udctoolbox::depthwise_pool", mutates_args=())
def _depthwise_pool(features: Tensor, weight: Tensor, bias: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
    hidden = depthwise.correlate(features.contiguous(), weight.contiguous(), bias).flatten(1, 2)
    return hidden, pool(hidden, score.contiguous())


@torch.library.custom_op("udctoolbox::pool_gradients", mutates_args=())
def _gradients(
    hidden: Tensor, score: Tensor, parts: Tensor, for_hidden: Tensor, for_parts: Tensor
) -> tuple[Tensor, Tensor]:
    (grid, options), results = launch(hidden, TUNING), _empty_gradients(hidden, score, parts)
    _backward[grid](*(t.contiguous() for t in (hidden, score, parts, for_hidden, for_parts)), *results, **options)
    return results


@_depthwise_pool.register_fake
def _(features: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    hidden = features.new_empty(features.flatten(1, 2).shape)
    return hidden, _empty_parts(hidden)


def _empty_gradients(hidden: Tensor, score: Tensor, parts: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    return hidden.new_empty(hidden.shape), parts.new_empty(parts.shape[0] * parts.shape[1], 2, len(score))


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], inputs[3], *output)


def _differentiate(ctx: Any, for_hidden: Tensor, for_parts: Tensor) -> tuple[Tensor, ...]:
    features, weight, score, hidden, parts = ctx.saved_tensors
    gradient, sums = _gradients(hidden, score, parts, for_hidden, for_parts)
    return *depthwise.gradients(gradient.view(features.shape), features, weight), *sums.sum(0)


_gradients.register_fake(_empty_gradients)
_depthwise_pool.register_autograd(_differentiate, setup_context=_keep)
