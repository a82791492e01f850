"""DWFormer on a CPU, as the kernels of ``strips``, with the bands of each layer shared out among threads.

The result is the whole frame's, because ACA's softmax is gathered over all bands before any of them is scaled.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from udctoolbox.kernels import strips
from udctoolbox.kernels.choice import note_compiled
from udctoolbox.kernels.folding import Affine, affine, fold, padded
from udctoolbox.kernels.lanes import LANES, SUMS
from udctoolbox.kernels.parts import LOWEST, RUN, Layer, aligned, pack
from udctoolbox.kernels.strips import Scratch

BAND_ROWS = 32
_BODY = np.s_[1:-1, 2:-2]
"""Feature maps have room for a row above and below, and for two columns at either side of a strip."""


class BandedDWFormer:
    """A DWFormer's ``forward`` for one frame. With ``bf16``, the blocks' matrix products take that, and sum in fp32."""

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
            [_spatial_layer(Affine(half, bias / 2)) for half in weight.chunk(2, 1)]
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
        note_compiled()
        change = torch.from_numpy(spare[_BODY][:, :, :channels]).permute(0, 3, 1, 2).flatten(1, 2)
        return frame + change[None, :, :width].permute(0, 3, 1, 2)

    def _stage(self, crew: "_Crew", index: int, z: ndarray, width: int, spare: ndarray | None = None) -> None:
        blocks, z = self.stages[index], z[_BODY]
        shape = (*z.shape[:2], blocks[0].mix.weight.shape[1], LANES)
        memory = aligned(*shape, make=np.empty) if spare is None else spare.reshape(-1)[: np.prod(shape)].reshape(shape)
        hidden = memory.view(blocks[0].mix.weight.dtype)
        scratches = [blocks[0].scratch(z.shape[1]) for _ in range(min(crew.count, len(_bands(len(z)))))]
        positions = np.arange(z.shape[1] * LANES).reshape(LANES, -1).T
        barred = np.ascontiguousarray(np.where(positions < width, 0, LOWEST), np.float32)
        for block in blocks:
            block.apply(crew, z, hidden, width, barred, scratches)

    def _join(self, crew: "_Crew", level: int, coarse: ndarray, skip: ndarray, width: int) -> ndarray:
        """Once ``skip`` has been read, the enlarged map overwrites it."""
        z = aligned(*skip.shape, make=np.empty)
        crew.convolve(z[_BODY], _mirror(skip, width), self.fuse[level][1])
        for phase, layer in enumerate(self.up[level]):
            crew.convolve(skip[_BODY][phase // 2 :: 2, phase % 2 :: 2], coarse[_BODY], layer)
        crew.convolve(z[_BODY], _mirror(skip, width), self.fuse[level][0], finish=True)
        return z


class _Crew(ThreadPoolExecutor):
    """Threads that each take the next band, so that a band stays in one core's cache."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count

    def share(self, height: int, work: Callable[[int, slice], None]) -> None:
        """Call ``work(thread, rows)`` for each band."""
        bands = _bands(height)
        waiting = iter(bands)

        def drain(thread: int) -> None:
            for rows in waiting:
                work(thread, rows)

        list(self.map(drain, range(min(self.count, len(bands)))))

    def convolve(self, output: ndarray, source: ndarray, layer: Layer, stride: int = 1, finish: bool = False) -> None:
        def work(thread: int, rows: slice) -> None:
            strips.convolve(output[rows], source[stride * rows.start :], layer, stride, finish)

        self.share(len(output), work)


class _Block:
    def __init__(self, plain: Any, bf16: bool) -> None:
        self.folded = block = fold(plain)
        self.bf16 = bf16
        self.mix = _linear(block.mix, bf16, plain.norm1.running_mean)
        self.expand = _linear(block.expand, bf16, plain.norm2.running_mean)
        self.contract = _linear(block.contract, bf16)
        channels, (weight, bias) = self.mix.bias.size, block.depthwise
        self.depthwise = Layer(padded(weight[:, 0], channels, 5, 5).numpy(), padded(bias, channels).numpy())
        self.score = padded(block.score, channels).numpy()

    def scratch(self, columns: int) -> Scratch:
        channels, runs, dtype = len(self.score), _whole(columns, RUN), self.mix.weight.dtype
        return Scratch(
            # A channel's columns are adjacent, and odd in number so that channels do not evict each other.
            aligned(5, channels, (runs + 4) | 1, LANES).transpose(0, 2, 1, 3),
            aligned(channels, runs + 1, LANES).transpose(1, 0, 2)[:runs],
            aligned(columns, LANES),
            aligned(self.mix.weight.shape[1], LANES).view(dtype),
            aligned(self.contract.weight.shape[1], LANES).view(dtype),
        )

    def apply(
        self, crew: _Crew, z: ndarray, hidden: ndarray, width: int, barred: ndarray, scratches: list[Scratch]
    ) -> None:
        """Eq. 9, in place."""
        pooled = np.zeros((len(_bands(len(z))), len(self.score) + 2, LANES), np.float32)
        pooled[:, -1] = LOWEST

        def spatial(thread: int, rows: slice) -> None:
            layers, totals = (self.mix, self.depthwise, self.score), pooled[rows.start // BAND_ROWS]
            strips.spatial(hidden[rows], totals, z, rows.start, width, barred, *layers, scratches[thread])

        def pointwise(thread: int, rows: slice) -> None:
            strips.pointwise(z[rows], hidden[rows], project, self.expand, self.contract, scratches[thread])

        crew.share(len(z), spatial)
        sums = (pooled[:, :-1] * np.exp(pooled[:, -1:] - pooled[:, -1].max())).sum((0, 2))
        gate = self.folded.excite(torch.from_numpy(sums[: len(self.folded.score)] / sums[-1])).detach()
        project = _linear(Affine(self.folded.project.weight * gate[:, None, None], self.folded.project.bias), self.bf16)
        crew.share(len(z), pointwise)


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


def _spatial_layer(layer: Affine) -> Layer:
    outputs, weight = _whole(len(layer.bias)), layer.weight.permute(0, 2, 3, 1)
    return pack(padded(weight, outputs, *weight.shape[1:]).numpy(), padded(layer.bias, outputs).numpy())


def _linear(layer: Affine, bf16: bool, mean: Tensor | None = None) -> Layer:
    weight, bias = layer.weight.flatten(1), layer.bias
    if bf16 and mean is not None:  # the bias makes up for what rounding the weights does to the mean input
        bias = bias + (weight - weight.bfloat16()) @ mean
    return pack(padded(weight, *map(_whole, weight.shape)).numpy(), padded(bias, _whole(len(bias))).numpy(), bf16)
