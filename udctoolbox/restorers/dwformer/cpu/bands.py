"""DWFormer on a CPU, as the kernels of ``strips``, with the bands of each layer shared out among threads.

The result is the whole frame's, because ACA's softmax is gathered over all bands before any of them is scaled.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from udctoolbox.restorers.dwformer.cpu import strips
from udctoolbox.restorers.dwformer.cpu.lanes import LANES, SUMS
from udctoolbox.restorers.dwformer.cpu.parts import LOWEST, RUN, Layer, aligned, pack, paired
from udctoolbox.restorers.dwformer.cpu.sharing import Crew, merge_softmax
from udctoolbox.restorers.dwformer.cpu.strips import RING, Head, Scratch, Stage, Tail
from udctoolbox.restorers.dwformer.folding import Affine, affine, fold, padded

BAND_ROWS = 32
_BODY = np.s_[1:-1, 2:-2]
"""Feature maps have room for a row above and below, and for two columns at either side of a strip."""


class BandedDWFormer:
    """A DWFormer's ``forward`` for one frame.

    With ``bf16``, the convolutions of the blocks and of ``fuse`` take that, and sum in fp32.
    """

    def __init__(self, model: Any, bf16: bool) -> None:
        self.stages = [[_Block(block, bf16) for block in stage] for stage in model.stages]
        self.stem, self.head = _spatial_layer(affine(model.stem)), _spatial_layer(affine(model.head))
        self.down = [_spatial_layer(affine(layer)) for layer in model.down]
        # A pixel shuffle is a convolution for each pixel of a 2x2 cell, and a concatenation is two that add up.
        self.up = [
            [_spatial_layer(Affine(weight[phase::4], bias[phase::4])) for phase in range(4)]
            for weight, bias in (affine(layers[0]) for layers in model.up)
        ]
        self.fuse = [
            [_spatial_layer(Affine(half, bias / 2), bf16) for half in weight.chunk(2, 1)]
            for weight, bias in (affine(layers[0]) for layers in model.fuse)
        ]

    def __call__(self, frame: Tensor) -> Tensor:
        count, channels, height, width = frame.shape
        if (count, channels) != (1, self.stem.weight.shape[3]) or height % 4 or width % 4 or min(height, width) < 12:
            raise ValueError(f"DWFormer cannot take a frame of {tuple(frame.shape)}.")  # kernels check no bounds
        columns = _whole(width, 4 * LANES) // LANES
        with _Crew(torch.get_num_threads()) as crew:
            z, skips = _features(height, columns, self.stem.bias.size), []
            crew.convolve(z[_BODY], _cut(frame[0], columns), self.stem)
            for level in range(2):
                self._stage(crew, level, z, width >> level)
                skips.append(z)
                z = _features(height // (2 << level), columns // (2 << level), self.down[level].bias.size)
                crew.convolve(z[_BODY], skips[-1][_BODY], self.down[level], stride=2)
            self._stage(crew, 2, z, width // 4)
            for level in range(2):
                spare = skips.pop()
                z = self._join(crew, level, z, spare, width // (2 >> level))
                self._stage(crew, 3 + level, z, width // (2 >> level), spare)
            spare = spare if spare.shape[2] >= self.head.bias.size else _features(height, columns, self.head.bias.size)
            crew.convolve(spare[_BODY], _mirror(z, width), self.head)
        del z
        change = torch.from_numpy(spare[_BODY][:, :, :channels]).permute(0, 3, 1, 2).flatten(1, 2)
        return frame + change[None, :, :width].permute(0, 3, 1, 2)

    def _stage(self, crew: "_Crew", index: int, z: ndarray, width: int, spare: ndarray | None = None) -> None:
        """Eq. 9 for each block, in place."""
        blocks, z = self.stages[index], z[_BODY]
        mix, tail = blocks[0].head.mix, blocks[0].tail
        shape = (*z.shape[:2], mix.weight.shape[1], LANES)
        memory = aligned(*shape, make=np.empty) if spare is None else spare.reshape(-1)[: np.prod(shape)].reshape(shape)
        positions = np.arange(z.shape[1] * LANES).reshape(LANES, -1).T
        barred = np.ascontiguousarray(np.where(positions < width, 0, LOWEST), np.float32)
        stage = Stage(z, memory.view(mix.weight.dtype), np.zeros(len(z), bool), width, barred)
        scratches = [blocks[0].scratch(z.shape[1]) for _ in range(min(crew.count, len(_bands(len(z)))))]
        pooled = np.empty((len(_bands(len(z))), z.shape[2] + 2, LANES), np.float32)

        def begin(thread: int, rows: slice) -> None:
            totals = pooled[rows.start // BAND_ROWS]
            totals[:-1], totals[-1] = 0, LOWEST
            strips.spatial(stage, rows.start, rows.stop, totals, tail, block.head, scratches[thread])

        def finish_ends(thread: int, rows: slice) -> None:
            for top in (rows.start, rows.stop - 2):
                strips.pointwise(stage, top, top + 2, tail, scratches[thread])

        def finish(thread: int, rows: slice) -> None:
            strips.pointwise(stage, rows.start, rows.stop, tail, scratches[thread])

        for block in blocks:
            crew.share(len(z), begin)
            tail, stage.pending[:] = block.gated(pooled), True
            crew.share(len(z), finish if block is blocks[-1] else finish_ends)

    def _join(self, crew: "_Crew", level: int, coarse: ndarray, skip: ndarray, width: int) -> ndarray:
        """Once ``skip`` has been read, the enlarged map overwrites it."""
        z = aligned(*skip.shape, make=np.empty)
        crew.convolve(z[_BODY], _mirror(skip, width), self.fuse[level][1])
        for phase, layer in enumerate(self.up[level]):
            crew.convolve(skip[_BODY][phase // 2 :: 2, phase % 2 :: 2], coarse[_BODY], layer)
        crew.convolve(z[_BODY], _mirror(skip, width), self.fuse[level][0], finish=True)
        return z


class _Crew(Crew):
    """Threads that each take the next band, so that a band stays in one core's cache."""

    def share(self, height: int, work: Callable[[int, slice], None]) -> None:
        """Call ``work(thread, rows)`` for each band."""
        bands = _bands(height)
        waiting = iter(bands)

        def drain(thread: int) -> None:
            for rows in waiting:
                work(thread, rows)

        self.each(drain, len(bands))

    def convolve(self, output: ndarray, source: ndarray, layer: Layer, stride: int = 1, finish: bool = False) -> None:
        def work(thread: int, rows: slice) -> None:
            band = source[stride * rows.start : stride * (rows.stop - 1) + layer.weight.shape[1]]
            if layer.weight.dtype != band.dtype:
                full, band = band, aligned(*band.shape[:2], band.shape[2] // 2, LANES, make=np.empty).view(np.int32)
                strips.convert(band, full)
            strips.convolve(output[rows], band, layer, stride, finish)

        self.share(len(output), work)


class _Block:
    def __init__(self, plain: Any, bf16: bool) -> None:
        self.folded = block = fold(plain)
        self.bf16 = bf16
        mix = _linear(block.mix, bf16, plain.norm1.running_mean)
        self.head = Head(mix, _depthwise_layer(block.depthwise, bf16), padded(block.score, mix.bias.size).numpy())
        expand = _linear(block.expand, bf16, plain.norm2.running_mean)
        self.tail = Tail(_linear(block.project, bf16), expand, _linear(block.contract, bf16))

    def scratch(self, columns: int) -> Scratch:
        channels, runs, mix = len(self.head.score), _whole(columns, RUN), self.head.mix.weight
        # A channel's columns are adjacent, and odd in number so that channels do not evict each other.
        ring = aligned(RING // 2 if self.bf16 else RING, channels, (runs + 4) | 1, LANES)
        return Scratch(
            ring.view(mix.dtype).transpose(0, 2, 1, 3),
            aligned(2, channels, runs + 1, LANES).transpose(0, 2, 1, 3)[:, :runs],
            aligned(columns, LANES),
            aligned(mix.shape[1], LANES).view(mix.dtype),
            aligned(self.tail.contract.weight.shape[1], LANES).view(mix.dtype),
        )

    def gated(self, pooled: ndarray) -> Tail:
        """The tail, once the attention has seen every band."""
        mean, _ = merge_softmax(np.hstack(list(pooled)))
        gate = self.folded.excite(torch.from_numpy(mean[: len(self.folded.score)])).detach()
        weight, bias = self.folded.project
        return self.tail._replace(project=_linear(Affine(weight * gate[:, None, None], bias), self.bf16))


def _whole(count: int, multiple: int = SUMS) -> int:
    return count + -count % multiple


def _bands(height: int) -> list[slice]:
    return [slice(top, top + BAND_ROWS) for top in range(0, height, BAND_ROWS)]


def _features(height: int, columns: int, channels: int) -> ndarray:
    return aligned(height + 2, columns + 4, channels, LANES, make=np.empty)


def _cut(image: Tensor, columns: int) -> ndarray:
    """An image (C, H, W) as strips, with the border of zeros that the stem reads."""
    bordered = F.pad(image.detach().float(), (2, columns * LANES - image.shape[2] + 2, 1, 1)).unfold(
        2, columns + 4, columns
    )
    return bordered.permute(1, 3, 0, 2).contiguous().numpy()[:, 1:-1]


def _mirror(features: ndarray, width: int) -> ndarray:
    """The map with the border that a 3x3 convolution reads."""
    features[0], features[-1] = features[2], features[-3]
    # Reversed, the array has the strided type that `extend` is compiled for already.
    strips.extend(features[::-1], features.shape[1] - 4, width)
    return features[:, 1:-1]


def _rounded(weight: Tensor) -> Tensor:
    """Kernels (..., height, width) that bf16 holds. Each tap makes up for the last, which keeps a flat area's level."""
    taps, error = [], torch.zeros(())
    for tap in weight.flatten(-2).unbind(-1):
        taps.append((tap + error).bfloat16().float())
        error = tap + error - taps[-1]
    return torch.stack(taps, -1).view(weight.shape)


def _spatial_layer(layer: Affine, bf16: bool = False) -> Layer:
    outputs, inputs, *sides = layer.weight.shape
    weight = (_rounded(layer.weight) if bf16 else layer.weight).permute(0, 2, 3, 1)
    weight = padded(weight, _whole(outputs), *sides, _whole(inputs) if bf16 else inputs)
    return pack(weight.numpy(), padded(layer.bias, _whole(outputs)).numpy(), bf16)


def _depthwise_layer(layer: Affine, bf16: bool) -> Layer:
    """In bf16, three pairs of rows give two rows of output, each of which leaves out one of the six."""
    channels = _whole(len(layer.bias))
    taps = padded((_rounded(layer.weight) if bf16 else layer.weight)[:, 0], channels, 5, 5)
    both = torch.stack([F.pad(taps, (0, 0, row, 1 - row)) if bf16 else taps for row in range(2)], 1).numpy()
    return Layer(paired(both) if bf16 else both, padded(layer.bias, channels).numpy())


def _linear(layer: Affine, bf16: bool, mean: Tensor | None = None) -> Layer:
    weight, bias = layer.weight.flatten(1), layer.bias
    if bf16 and mean is not None:  # the bias makes up for what rounding the weights does to the mean input
        bias = bias + (weight - weight.bfloat16()) @ mean
    return pack(padded(weight, *map(_whole, weight.shape)).numpy(), padded(bias, _whole(len(bias))).numpy(), bf16)
