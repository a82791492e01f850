"""Moving between pixels and square blocks of them.

PyTorch's own operators take several times as long on a CPU, for an image of a few channels in channels-last layout.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.layers.grids import Size, enlarge, shrink, size_of, window
from udctoolbox.layers.pyramids import rescale, suits_opencv


def block_means(image: Tensor, side: int) -> Tensor:
    """The same as ``shrink``."""
    if not image.is_cpu:  # onnxruntime gains as much; a GPU would round to TF32
        return shrink(image, side)
    weight = torch.eye(image.shape[1])[..., None, None].expand(-1, -1, side, side) / side**2
    with torch.autocast("cpu", enabled=False):
        return F.conv2d(window(image, 0, 0, *(n + -n % side for n in size_of(image))), weight, stride=side)


def interpolated(means: Tensor, side: int, size: Size | None = None) -> Tensor:
    """The same as ``enlarge``. By default the size is that of all the blocks."""
    whole = side * means.shape[2], side * means.shape[3]
    height, width = size or whole
    if not suits_opencv(means):
        return enlarge(means, side, (height, width))
    return rescale(means, whole)[..., :height, :width]


def with_detail(means: Tensor, detail: Tensor, side: int) -> Tensor:
    """``interpolated(means) + depth_to_space(detail)``. They are added as blocks, so that pixels are made only once."""
    if not means.is_cpu:  # a GPU would round to TF32
        return interpolated(means, side) + depth_to_space(detail, side)
    hats = (1 - ((torch.arange(side)[:, None] + 0.5) / side + 0.5 - torch.arange(3)).abs()).clamp(min=0)
    weight = torch.einsum("yi,xj,oc->yxocij", hats, hats, torch.eye(means.shape[1])).flatten(0, 2)
    padded = window(means, -1, -1, means.shape[2] + 2, means.shape[3] + 2)
    with torch.autocast("cpu", enabled=False):
        return depth_to_space(F.conv2d(padded.contiguous(memory_format=torch.channels_last), weight).add_(detail), side)


def depth_to_space(blocks: Tensor, side: int) -> Tensor:
    """Pixels from channels in the order row, column, colour. Phones have this order, and not ``pixel_shuffle``'s."""
    return _DepthToSpace.apply(blocks, side) if torch.jit.is_tracing() else _DepthToSpace.forward(None, blocks, side)


class _DepthToSpace(torch.autograd.Function):
    """An export writes it as ONNX's operator of that name."""

    @staticmethod
    def forward(_: Any, blocks: Tensor, side: int) -> Tensor:
        count, _, height, width = blocks.shape
        rows = blocks.permute(0, 2, 3, 1).unflatten(3, (side, -1)).transpose(2, 3)
        return rows.reshape(count, height * side, width * side, -1).permute(0, 3, 1, 2)

    @staticmethod
    def symbolic(graph: Any, blocks: Any, side: int) -> Any:
        return graph.op("DepthToSpace", blocks, blocksize_i=side)


def channel_mean(image: Tensor) -> Tensor:
    """As a convolution, because Core ML's older format has no mean."""
    return F.conv2d(image, image.new_full((1, image.shape[1], 1, 1), 1 / image.shape[1]))
