"""A block's square 1x1 convolutions on (N, pixels, C) in Triton. All their gradients take one pass over memory.

cuBLAS takes three, and is slow on matrices this narrow.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from udctoolbox.restorers.dwformer.cuda.mlp import padded_side, pixel_block

# By the padded number of channels. PROGRAMS are shared out among the images.
FORWARD = {
    32: dict(PROGRAMS=1056, PIXELS=128, num_warps=4, num_stages=3),
    64: dict(PROGRAMS=528, PIXELS=128, num_warps=4, num_stages=2),
    128: dict(PROGRAMS=264, PIXELS=128, num_warps=8, num_stages=2),
}
BACKWARD = {
    32: dict(PROGRAMS=528, PIXELS=128, num_warps=4, num_stages=3),
    64: dict(PROGRAMS=264, PIXELS=128, num_warps=4, num_stages=2),
    128: dict(PROGRAMS=132, PIXELS=128, num_warps=8, num_stages=2),
}


@triton.jit(do_not_specialize=["pixels"])
def _forward(
    X: tl.tensor,
    WEIGHT: tl.tensor,
    BIAS: tl.tensor,
    RESIDUAL: tl.tensor,
    OUTPUT: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    image, row, column = tl.program_id(1), tl.arange(0, CP)[:, None], tl.arange(0, CP)[None, :]
    weight = tl.load(WEIGHT + (image * C + column) * C + row, mask=(row < C) & (column < C), other=0.0)
    weight, bias = weight.to(X.dtype.element_ty), tl.load(BIAS + column, mask=column < C, other=0.0)
    end = (image + 1) * pixels
    for first in range(image * pixels + tl.program_id(0) * PIXELS, end, tl.num_programs(0) * PIXELS):
        at, live = pixel_block(first, end, C, CP, PIXELS)
        total = tl.dot(tl.load(X + at, mask=live, other=0.0), weight) + bias
        if RESIDUAL is not None:
            total += tl.load(RESIDUAL + at, mask=live, other=0.0)
        tl.store(OUTPUT + at, total.to(weight.dtype), mask=live)


@triton.jit(do_not_specialize=["pixels"])
def _backward(
    X: tl.tensor,
    WEIGHT: tl.tensor,
    GRADIENT: tl.tensor,
    OUTPUT: tl.tensor,
    PARTS: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """The input's gradient, and a program's share of the others as rows: C for the weight, and one for the bias."""
    image, row, column = tl.program_id(1), tl.arange(0, CP)[:, None], tl.arange(0, CP)[None, :]
    square = (row < C) & (column < C)
    weight = tl.load(WEIGHT + (image * C + row) * C + column, mask=square, other=0.0).to(X.dtype.element_ty)
    for_weight, for_bias = tl.zeros([CP, CP], tl.float32), tl.zeros([PIXELS, CP], tl.float32)
    end = (image + 1) * pixels
    for first in range(image * pixels + tl.program_id(0) * PIXELS, end, tl.num_programs(0) * PIXELS):
        at, live = pixel_block(first, end, C, CP, PIXELS)
        x, gradient = tl.load(X + at, mask=live, other=0.0), tl.load(GRADIENT + at, mask=live, other=0.0)
        tl.store(OUTPUT + at, tl.dot(gradient, weight).to(x.dtype), mask=live)
        for_weight = tl.dot(tl.trans(gradient), x, for_weight)
        for_bias += gradient
    PARTS += (image * tl.num_programs(0) + tl.program_id(0)) * (C + 1) * C
    tl.store(PARTS + row * C + column, for_weight, mask=square)
    tl.store(PARTS + C * C + column, tl.sum(for_bias, 0, keep_dims=True), mask=column < C)


def launch(x: Tensor, tunings: dict[int, dict[str, int]]) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and options of a kernel whose programs each walk through part of one image of (N, pixels, C)."""
    count, pixels, channels = x.shape
    options = dict(tunings[padded_side(channels)], pixels=pixels, C=channels, CP=padded_side(channels))
    return (max(1, min(options.pop("PROGRAMS") // count, -(-pixels // options["PIXELS"]))), count), options


@torch.library.custom_op("udctoolbox::linear", mutates_args=())
def linear(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    """``residual + x @ weight.mT + bias`` in the type of ``x``, with a float32 weight (N, C, C) for each image."""
    (grid, options), output = launch(x, FORWARD), x.new_empty(x.shape)
    residual = None if residual is None else residual.contiguous()
    _forward[grid](x.contiguous(), weight.contiguous(), bias, residual, output, **options)
    return output


@torch.library.custom_op("udctoolbox::linear_gradients", mutates_args=())
def _gradients(x: Tensor, weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    (grid, options), results = launch(x, BACKWARD), _empty_gradients(x, weight, gradient)
    _backward[grid](x.contiguous(), weight.contiguous(), gradient.contiguous(), *results, **options)
    return results


def _empty_gradients(x: Tensor, weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    programs, count = launch(x, BACKWARD)[0]
    return x.new_empty(x.shape), weight.new_empty(count, programs, x.shape[2] + 1, x.shape[2])


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    for_x, parts = _gradients(*ctx.saved_tensors, gradient)
    rows = parts.sum(1)
    return for_x, rows[:, :-1], rows[:, -1].sum(0), gradient if ctx.needs_input_grad[3] else None


linear.register_fake(lambda x, *others: x.new_empty(x.shape))
_gradients.register_fake(_empty_gradients)
linear.register_autograd(_differentiate, setup_context=_keep)
