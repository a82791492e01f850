"""DWFormer's inference on a GPU in float16: four Triton kernels a block, and one for each other layer."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from udctoolbox.restorers.dwformer.cuda import pooling
from udctoolbox.restorers.dwformer.cuda.depthwise import correlate, mirror
from udctoolbox.restorers.dwformer.cuda.mlp import TUNING, add_mlp, padded_sides, pixel_block
from udctoolbox.restorers.dwformer.folding import Affine, FoldedBlock, affine, fold, padded

# Measured on an H100.
CONVOLUTION = dict(PIXELS=128, num_warps=4, num_stages=2)


@triton.jit(do_not_specialize=["count"])
def _gate(
    PARTS: tl.tensor,
    FIRST: tl.tensor,
    SECOND: tl.tensor,
    PROJECT: tl.tensor,
    GATED: tl.tensor,
    count: tl.tensor,
    CP: tl.constexpr,
    PROGRAMS: tl.constexpr,
) -> None:
    """Finish the softmax, and scale the rows of the projection by ACA's gate."""
    c, index = tl.arange(0, CP), tl.arange(0, PROGRAMS)
    parts = PARTS + tl.minimum(index, count - 1) * (CP + 4)
    peaks = tl.load(parts + CP)
    scale = tl.where(index < count, tl.exp(peaks - tl.max(peaks)), 0.0)
    pooled = tl.sum(tl.load(parts[:, None] + c[None, :]) * scale[:, None], 0) / tl.sum(tl.load(parts + CP + 1) * scale)
    square = c[:, None] * CP + c[None, :]
    inner = tl.maximum(tl.sum(tl.load(FIRST + square) * pooled[:, None], 0), 0.0)
    gate = tl.sigmoid(tl.sum(tl.load(SECOND + square) * inner[:, None], 0))
    tl.store(GATED + square, (tl.load(PROJECT + square) * gate[:, None]).to(tl.float16))


@triton.jit(do_not_specialize=["pixels"])
def _pointwise(
    Z: tl.tensor,
    HIDDEN: tl.tensor,
    PROJECT: tl.tensor,
    PROJECT_BIAS: tl.tensor,
    EXPAND: tl.tensor,
    EXPAND_BIAS: tl.tensor,
    CONTRACT: tl.tensor,
    CONTRACT_BIAS: tl.tensor,
    MIX: tl.tensor,
    MIX_BIAS: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    WIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """The rest of Eq. 9 into Z, and the next block's first layer into HIDDEN."""
    at, live = pixel_block(tl.program_id(0) * PIXELS, pixels, C, CP, PIXELS)
    c = tl.arange(0, CP)
    square = c[:, None] * CP + c[None, :]
    hidden, z = tl.load(HIDDEN + at, mask=live, other=0.0), tl.load(Z + at, mask=live, other=0.0)
    z = tl.dot(hidden, tl.load(PROJECT + square)) + tl.load(PROJECT_BIAS + c)[None, :] + z
    half = z.to(tl.float16)
    z += tl.load(CONTRACT_BIAS + c)[None, :]
    half = add_mlp(half, z, EXPAND, EXPAND_BIAS, CONTRACT, CP, WIDE, CHUNK).to(tl.float16)
    tl.store(Z + at, half, mask=live)
    mixed = tl.dot(half, tl.load(MIX + square)) + tl.load(MIX_BIAS + c)[None, :]
    tl.store(HIDDEN + at, mixed.to(tl.float16), mask=live)


@triton.jit(do_not_specialize=["height", "width"])
def _convolution(
    INPUT: tl.tensor,
    SECOND: tl.tensor,
    WEIGHT: tl.tensor,
    BIAS: tl.tensor,
    OUTPUT: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    OUT: tl.constexpr,
    OUTP: tl.constexpr,
    SIDE: tl.constexpr,
    STRIDE: tl.constexpr,
    MIRROR: tl.constexpr,
    SHUFFLE: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """A convolution as a matrix product for each tap. SECOND is concatenated to the input, and brings a ReLU."""
    blocks = tl.cdiv(width // STRIDE, PIXELS)
    phase = tl.program_id(0) % (SHUFFLE * SHUFFLE)  # of the pixel shuffle
    block = tl.program_id(0) // (SHUFFLE * SHUFFLE)
    x, y = block % blocks * PIXELS + tl.arange(0, PIXELS)[:, None], block // blocks
    c, o = tl.arange(0, CP), tl.arange(0, OUTP)[None, :]
    total = tl.zeros([PIXELS, OUTP], tl.float32) + tl.load(BIAS + phase * OUTP + o)
    for tap in range(SIDE * SIDE):
        row, column = y * STRIDE + tap // SIDE - (SIDE - 1) // 2, x * STRIDE + tap % SIDE - (SIDE - 1) // 2
        live = c[None, :] < C
        if not MIRROR:
            live = live & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        at = mirror(row, height).to(tl.int64) * width * C + (mirror(column, width) * C + c[None, :])
        weights = WEIGHT + ((phase + tap) * CP + c[:, None]) * OUTP + o
        total = tl.dot(tl.load(INPUT + at, mask=live, other=0.0).to(tl.float16), tl.load(weights), total)
        if SECOND is not None:
            total = tl.dot(
                tl.load(SECOND + at, mask=live, other=0.0), tl.load(weights + SIDE * SIDE * CP * OUTP), total
            )
    if SECOND is not None:
        total = tl.where(total < 0, 0.0, total)  # not `maximum`, which would hide the NaN of an overflow
    row = (y * SHUFFLE + phase // SHUFFLE).to(tl.int64) * (width // STRIDE * SHUFFLE) * OUT
    at = row + ((x * SHUFFLE + phase % SHUFFLE) * OUT + o)
    tl.store(OUTPUT + at, total.to(OUTPUT.dtype.element_ty), mask=(x < width // STRIDE) & (o < OUT))


def _power_of_two(channels: int) -> int:
    return max(16, triton.next_power_of_2(channels))


class _Convolution:
    """One of the layers between stages, on (H, W, C) tensors."""

    def __init__(self, layer: Affine, *, mirrored: bool = True, inputs: int = 1, shuffle: int = 1) -> None:
        outputs, channels, side = (
            len(layer.weight) // shuffle**2,
            layer.weight.shape[1] // inputs,
            layer.weight.shape[2],
        )
        sides = _power_of_two(channels), _power_of_two(outputs)
        taps = layer.weight.reshape(outputs, shuffle**2, inputs, channels, side**2).permute(2, 1, 4, 3, 0)
        self.weight = padded(taps, *sides, dtype=torch.float16)
        self.bias = padded(layer.bias.view(outputs, -1).T, sides[1])
        self.shape = dict(C=channels, CP=sides[0], OUT=outputs, OUTP=sides[1], SIDE=side, STRIDE=2 if side == 2 else 1)
        self.shape |= dict(MIRROR=mirrored, SHUFFLE=shuffle)

    def __call__(self, features: Tensor, second: Tensor | None = None) -> Tensor:
        shuffle, stride = self.shape["SHUFFLE"], self.shape["STRIDE"]
        height, width = features.shape[0] // stride, features.shape[1] // stride
        output = features.new_empty(height * shuffle, width * shuffle, self.shape["OUT"], dtype=torch.float16)
        grid = (math.ceil(width / CONVOLUTION["PIXELS"]) * height * shuffle**2,)
        _convolution[grid](
            features, second, self.weight, self.bias, output, *features.shape[:2], **self.shape, **CONVOLUTION
        )
        return output


class _Block(NamedTuple):
    depthwise: tuple[Tensor, Tensor]
    score: Tensor
    gate: tuple[Tensor, ...]
    pointwise: tuple[Tensor, ...]


class _Stage:
    """A run of blocks, in place on (H, W, C)."""

    def __init__(self, stage: Any) -> None:
        folded = [fold(block) for block in stage]
        self.channels = len(folded[0].score)
        self.padded, self.wide = padded_sides(self.channels, len(folded[0].expand.bias))
        self.entry = _Convolution(folded[0].mix)
        self.blocks = [
            self._pack(block, after.mix) for block, after in zip(folded, [*folded[1:], folded[-1]], strict=True)
        ]

    def _pack(self, block: FoldedBlock, next_mix: Affine) -> _Block:
        side, wide = self.padded, self.wide

        def matrix(layer: Affine, inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
            return padded(layer.weight.flatten(1).T, inputs, outputs, dtype=torch.float16), padded(layer.bias, outputs)

        gate = (block.excite[0].weight, block.excite[2].weight, block.project.weight)
        return _Block(
            (block.depthwise.weight.reshape(-1, 25).T.half().contiguous(), block.depthwise.bias.half()),
            block.score,
            tuple(padded(weight.flatten(1).T, side, side) for weight in gate),  # type: ignore[operator]
            (
                padded(block.project.bias, side),
                *matrix(block.expand, side, wide),
                *matrix(block.contract, wide, side),
                *matrix(next_mix, side, side),
            ),
        )

    def __call__(self, z: Tensor) -> Tensor:
        mixed = self.entry(z)
        for block in self.blocks:
            mixed = correlate(mixed[None], *block.depthwise)[0]
            self.finish(block, z, mixed, self.gate(block, mixed))
        return z

    def gate(self, block: _Block, hidden: Tensor) -> Tensor:
        side, parts = self.padded, pooling.pool(hidden.view(1, -1, self.channels), block.score)
        gated, most = hidden.new_empty(side, side), pooling.TUNING[side]["PROGRAMS"]
        _gate[(1,)](parts, *block.gate, gated, parts.shape[1], side, most, num_warps=16)
        return gated

    def finish(self, block: _Block, z: Tensor, hidden: Tensor, gated: Tensor) -> None:
        tuning, pixels = TUNING[self.padded], z.numel() // self.channels
        grid = (math.ceil(pixels / tuning["PIXELS"]),)
        _pointwise[grid](z, hidden, gated, *block.pointwise, pixels, self.channels, self.padded, self.wide, **tuning)


class FusedDWFormer:
    """A DWFormer's weights as they are now, packed for the kernels."""

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        self.stem, self.head = _Convolution(affine(model.stem), mirrored=False), _Convolution(affine(model.head))
        self.stages = [_Stage(stage) for stage in model.stages]
        self.down = [_Convolution(affine(layer)) for layer in model.down]
        self.up = [_Convolution(affine(layer[0]), shuffle=2) for layer in model.up]
        self.fuse = [_Convolution(affine(layer[0]), inputs=2) for layer in model.fuse]

    def __call__(self, frame: Tensor) -> Tensor:
        """The output for one frame (1, C, H, W)."""
        z, skips = self.stem(frame[0].permute(1, 2, 0).contiguous()), []
        for level in range(2):
            skips.append(self.stages[level](z))
            z = self.down[level](z)
        z = self.stages[2](z)
        for level in range(2):
            z = self.stages[3 + level](self.fuse[level](self.up[level](z), skips.pop()))
        return frame + self.head(z).permute(2, 0, 1)
