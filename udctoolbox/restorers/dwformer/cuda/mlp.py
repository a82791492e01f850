"""A block's residual MLP on (pixels, C) in Triton, with its gradients. The wide layer never goes to memory.

Weights are padded: ``expand`` is (CP, WIDE) and ``contract`` (WIDE, CP), with the sides that ``padded_sides`` gives.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# By CP, the number of channels padded to a power of two.
TUNING = {
    32: dict(PIXELS=128, CHUNK=32, num_warps=4, num_stages=1),
    64: dict(PIXELS=128, CHUNK=32, num_warps=4, num_stages=2),
    128: dict(PIXELS=128, CHUNK=64, num_warps=8, num_stages=2),
}
INPUT_GRADIENT = {
    32: dict(PIXELS=128, CHUNK=32, num_warps=4, num_stages=1),
    64: dict(PIXELS=128, CHUNK=32, num_warps=4, num_stages=2),
    128: dict(PIXELS=128, CHUNK=64, num_warps=8, num_stages=2),
}
WEIGHT_GRADIENTS = {
    32: dict(PROGRAMS=528, PIXELS=128, CHUNK=32, num_warps=4, num_stages=2),
    64: dict(PROGRAMS=528, PIXELS=128, CHUNK=32, num_warps=4, num_stages=2),
    128: dict(PROGRAMS=528, PIXELS=128, CHUNK=64, num_warps=8, num_stages=2),
}


def padded_side(channels: int) -> int:
    return max(32, 1 << (channels - 1).bit_length())


def padded_sides(channels: int, wide: int) -> tuple[int, int]:
    side = padded_side(channels)
    return side, TUNING[side]["CHUNK"] * math.ceil(wide / TUNING[side]["CHUNK"])


@triton.jit
def add_mlp(
    x: tl.tensor,
    total: tl.tensor,
    EXPAND: tl.tensor,
    BIAS: tl.tensor,
    CONTRACT: tl.tensor,
    CP: tl.constexpr,
    WIDE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> Any:
    """``total`` plus the MLP of the pixels ``x``, without its last bias."""
    c = tl.arange(0, CP)
    for start in range(0, WIDE, CHUNK):
        k = start + tl.arange(0, CHUNK)
        wide = tl.dot(x, tl.load(EXPAND + c[:, None] * WIDE + k[None, :])) + tl.load(BIAS + k)[None, :]
        total = tl.dot(tl.maximum(wide, 0.0).to(x.dtype), tl.load(CONTRACT + k[:, None] * CP + c[None, :]), total)
    return total


@triton.jit
def pixel_block(first: tl.tensor, pixels: tl.tensor, C: tl.constexpr, CP: tl.constexpr, PIXELS: tl.constexpr) -> Any:
    """The offsets (PIXELS, CP) of a run of pixels, and which of them exist."""
    p, c = first + tl.arange(0, PIXELS)[:, None], tl.arange(0, CP)[None, :]
    return p.to(tl.int64) * C + c, (p < pixels) & (c < C)


@triton.jit(do_not_specialize=["pixels"])
def _forward(
    X: tl.tensor,
    EXPAND: tl.tensor,
    BIAS: tl.tensor,
    CONTRACT: tl.tensor,
    LAST_BIAS: tl.tensor,
    OUTPUT: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    WIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    at, live = pixel_block(tl.program_id(0) * PIXELS, pixels, C, CP, PIXELS)
    x = tl.load(X + at, mask=live, other=0.0)
    total = add_mlp(x, x + tl.load(LAST_BIAS + tl.arange(0, CP))[None, :], EXPAND, BIAS, CONTRACT, CP, WIDE, CHUNK)
    tl.store(OUTPUT + at, total.to(x.dtype), mask=live)


@triton.jit(do_not_specialize=["pixels"])
def _input_gradient(
    X: tl.tensor,
    GRADIENT: tl.tensor,
    EXPAND: tl.tensor,
    BIAS: tl.tensor,
    CONTRACT: tl.tensor,
    OUTPUT: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    WIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    at, live = pixel_block(tl.program_id(0) * PIXELS, pixels, C, CP, PIXELS)
    x, gradient = tl.load(X + at, mask=live, other=0.0), tl.load(GRADIENT + at, mask=live, other=0.0)
    c, total = tl.arange(0, CP), gradient.to(tl.float32)
    for start in range(0, WIDE, CHUNK):
        k = start + tl.arange(0, CHUNK)
        expand = tl.load(EXPAND + c[:, None] * WIDE + k[None, :])
        active = tl.dot(x, expand) + tl.load(BIAS + k)[None, :] > 0
        back = tl.dot(gradient, tl.load(CONTRACT + k[None, :] * CP + c[:, None]))
        total = tl.dot(tl.where(active, back, 0.0).to(x.dtype), tl.trans(expand), total)
    tl.store(OUTPUT + at, total.to(x.dtype), mask=live)


@triton.jit(do_not_specialize=["pixels"])
def _weight_gradients(
    X: tl.tensor,
    GRADIENT: tl.tensor,
    EXPAND: tl.tensor,
    BIAS: tl.tensor,
    CONTRACT: tl.tensor,
    PARTS: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    WIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A program's share of one chunk's gradients, as rows: CP for ``expand``, CP for ``contract``, one for the bias."""
    c, k = tl.arange(0, CP)[:, None], tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)[None, :]
    expand, contract, bias = tl.load(EXPAND + c * WIDE + k), tl.load(CONTRACT + k * CP + c), tl.load(BIAS + k)
    for_expand, for_contract = tl.zeros([CP, CHUNK], tl.float32), tl.zeros([CP, CHUNK], tl.float32)
    for_bias = tl.zeros([PIXELS, CHUNK], tl.float32)
    for first in range(tl.program_id(1) * PIXELS, pixels, tl.num_programs(1) * PIXELS):
        at, live = pixel_block(first, pixels, C, CP, PIXELS)
        x, gradient = tl.load(X + at, mask=live, other=0.0), tl.load(GRADIENT + at, mask=live, other=0.0)
        wide = tl.maximum(tl.dot(x, expand) + bias, 0.0)
        back = tl.where(wide > 0, tl.dot(gradient, contract), 0.0)
        for_expand = tl.dot(tl.trans(x), back.to(x.dtype), for_expand)
        for_contract = tl.dot(tl.trans(gradient), wide.to(x.dtype), for_contract)
        for_bias += back
    PARTS += tl.program_id(1) * (2 * CP + 1) * WIDE
    tl.store(PARTS + c * WIDE + k, for_expand)
    tl.store(PARTS + (CP + c) * WIDE + k, for_contract)
    tl.store(PARTS + 2 * CP * WIDE + k, tl.sum(for_bias, 0, keep_dims=True))


def _weights(x: Tensor, expand: Tensor, bias: Tensor, contract: Tensor) -> tuple[Tensor, ...]:
    return expand.to(x.dtype).contiguous(), bias.contiguous(), contract.to(x.dtype).contiguous()


def _launch(x: Tensor, expand: Tensor, tunings: dict[int, dict[str, int]]) -> tuple[tuple[int, ...], dict[str, int]]:
    """The grid and the options. A program takes one run of pixels or, if their number is fixed, one chunk."""
    side, wide = expand.shape
    options = dict(tunings[side], pixels=len(x), C=x.shape[1], CP=side, WIDE=wide)
    options["CHUNK"] = math.gcd(options["CHUNK"], wide)
    if programs := options.pop("PROGRAMS", 0):
        return (wide // options["CHUNK"], max(1, programs * options["CHUNK"] // wide)), options
    return (math.ceil(len(x) / options["PIXELS"]),), options


@torch.library.custom_op("udctoolbox::residual_mlp", mutates_args=())
def residual_mlp(x: Tensor, expand: Tensor, bias: Tensor, contract: Tensor, last_bias: Tensor) -> Tensor:
    """``x + relu(x @ expand + bias) @ contract + last_bias``, computed in the type of ``x`` from float32 weights."""
    (grid, options), output = _launch(x, expand, TUNING), x.new_empty(x.shape)
    _forward[grid](x.contiguous(), *_weights(x, expand, bias, contract), last_bias, output, **options)
    return output


@torch.library.custom_op("udctoolbox::residual_mlp_gradients", mutates_args=())
def _gradients(gradient: Tensor, x: Tensor, expand: Tensor, bias: Tensor, contract: Tensor) -> tuple[Tensor, Tensor]:
    inputs = x.contiguous(), gradient.contiguous(), *_weights(x, expand, bias, contract)
    for_x, parts = _empty_gradients(gradient, x, expand)
    grid, options = _launch(x, expand, INPUT_GRADIENT)
    _input_gradient[grid](*inputs, for_x, **options)
    grid, options = _launch(x, expand, WEIGHT_GRADIENTS)
    _weight_gradients[grid](*inputs, parts, **options)
    return for_x, parts


@residual_mlp.register_fake
def _(x: Tensor, *weights: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _empty_gradients(gradient: Tensor, x: Tensor, expand: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    side, wide = expand.shape
    return x.new_empty(x.shape), expand.new_empty(_launch(x, expand, WEIGHT_GRADIENTS)[0][1], 2 * side + 1, wide)


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
    for_x, parts = _gradients(gradient, *ctx.saved_tensors)
    rows, side = parts.sum(0), parts.shape[1] // 2
    for_last_bias = torch.nn.functional.pad(gradient.sum(0, dtype=torch.float32), (0, side - gradient.shape[1]))
    return for_x, rows[:side], rows[-1], rows[side:-1].T, for_last_bias


_gradients.register_fake(_empty_gradients)
residual_mlp.register_autograd(_backward, setup_context=_keep)
