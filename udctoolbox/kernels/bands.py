"""DWFormer on a CPU, in bands of rows that stay in its cache.

The result is the whole frame's, because ACA's softmax is gathered over all bands before any of them is scaled.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.kernels.folding import Affine, FoldedBlock, fold

BAND_VALUES = 400_000  # for each thread
MIN_ROWS = 8
_UNIT = ([0, 0], [1, 1], [1, 1])  # no padding, stride or dilation


def run(model: Any, frame: Tensor, dtype: torch.dtype) -> Tensor:
    """A DWFormer's output for one frame (1, C, H, W). The stages compute in ``dtype``; stem and head in float32."""
    width = model.stem.out_channels

    def layer(function: Callable[..., Tensor], shrink: int, *inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            output = _empty(width * shrink, frame.shape[2] // shrink, frame.shape[3] // shrink, dtype)
            return _in_bands(function, output, *inputs)

    def stage(index: int, z: Tensor) -> Tensor:
        hidden = _empty(z.shape[1], z.shape[2], z.shape[3], dtype)
        for block in model.stages[index]:
            _block(fold(block), z, hidden)
        return z

    z, skips = _in_bands(model.stem, _empty(width, frame.shape[2], frame.shape[3], dtype), frame), []
    for level in range(2):
        skips.append(stage(level, z))
        z = layer(model.down[level], 2 << level, z)
    z = stage(2, z)
    for level in range(2):
        z = layer(partial(model.join, level), 2 >> level, z, skips.pop())
        z = stage(3 + level, z)
    return _in_bands(lambda z, frame: model.finish(z.float(), frame), torch.empty_like(frame), z, frame)


def _empty(channels: int, height: int, width: int, dtype: torch.dtype) -> Tensor:
    # numpy asks for huge pages, which spares a page fault for every 4 kB.
    memory = torch.from_numpy(np.empty((1, height, width, channels * dtype.itemsize), np.uint8))
    return memory.view(dtype).permute(0, 3, 1, 2)


def _bands(features: Tensor, scale: float = 1) -> Iterator[tuple[int, int]]:
    _, channels, height, width = features.shape
    rows = max(MIN_ROWS, int(scale * BAND_VALUES * torch.get_num_threads() / (channels * width))) // 2 * 2
    return ((top, min(top + rows, height)) for top in range(0, height, rows))


def _in_bands(function: Callable[..., Tensor], output: Tensor, *inputs: Tensor) -> Tensor:
    """Fill ``output`` with a function that reaches at most two rows, of inputs at any resolution."""
    height = output.shape[2]
    for top, bottom in _bands(output, 2 * min(1, output.numel() / inputs[0].numel())):
        start, end = max(0, top - 2), min(height, bottom + 2)
        parts = (whole[:, :, start * whole.shape[2] // height : end * whole.shape[2] // height] for whole in inputs)
        output[:, :, top:bottom] = function(*parts)[:, :, top - start : bottom - start]
    return output


def _block(block: FoldedBlock, z: Tensor, hidden: Tensor) -> None:
    """Eq. 9, in place."""
    _, channels, height, _ = z.shape
    mix, depthwise, expand, contract = (
        _cast(layer, z) for layer in (block.mix, block.depthwise, block.expand, block.contract)
    )
    score, means, masses = block.score[None].to(z.dtype), [], []
    for top, bottom in _bands(z, 2):
        # Mirroring commutes with the 1x1 convolution before the depth-wise one.
        padding = (2, 2, max(0, 2 - top), max(0, bottom + 2 - height))
        mirrored = F.pad(z[:, :, max(0, top - 2) : bottom + 2], padding, mode="reflect")
        band = _convolve(_convolve(mirrored, mix), depthwise, relu=True)
        hidden[:, :, top:bottom] = band
        pixels = band.permute(0, 2, 3, 1).reshape(-1, channels)
        scores = (score @ pixels.T).float()
        masses.append(scores.logsumexp(1))
        means.append((scores - masses[-1]).exp_().to(z.dtype) @ pixels)
    gate = block.excite(torch.cat(masses).softmax(0) @ torch.cat(means).float())
    project = _cast(Affine(block.project.weight * gate[:, None, None], block.project.bias), z)
    for top, bottom in _bands(z, 0.5):
        band = z[:, :, top:bottom]
        _accumulate(band, hidden[:, :, top:bottom], project)
        _accumulate(band, _convolve(band, expand, relu=True), contract)


def _cast(layer: Affine, like: Tensor) -> Affine:
    return Affine(layer.weight.to(like.dtype, memory_format=torch.channels_last), layer.bias.to(like.dtype))


# oneDNN does a ReLU or a sum as it writes a convolution's output; torch.compile reaches it through the same operators.


def _convolve(features: Tensor, layer: Affine, *, relu: bool = False) -> Tensor:
    groups = features.shape[1] // layer.weight.shape[1]
    if torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._convolution_pointwise(
            features, *layer, *_UNIT, groups, "relu" if relu else "none", [], ""
        )
    output = F.conv2d(features, *layer, groups=groups)
    return output.relu_() if relu else output


def _accumulate(total: Tensor, features: Tensor, layer: Affine) -> None:
    if torch.backends.mkldnn.is_available():
        torch.ops.mkldnn._convolution_pointwise_.binary(total, features, *layer, *_UNIT, 1, "add", 1.0, None, [], None)
    else:
        total += F.conv2d(features, *layer)
