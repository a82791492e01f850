"""Moving between pixels and square blocks of them.

PyTorch's own operators take several times as long on a CPU, for an image of a few channels in channels-last layout.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.layers.grids import enlarge, shrink, size_of, window


def block_means(image: Tensor, side: int) -> Tensor:
    """The same as ``shrink``."""
    if not _on_cpu(image):
        return shrink(image, side)
    weight = torch.eye(image.shape[1])[..., None, None].expand(-1, -1, side, side) / side**2
    with torch.autocast("cpu", enabled=False):
        return F.conv2d(window(image, 0, 0, *(n + -n % side for n in size_of(image))), weight, stride=side)


def interpolated(means: Tensor, side: int) -> Tensor:
    """The same as ``enlarge``."""
    if not _on_cpu(means):
        return enlarge(means, side, (side * means.shape[2], side * means.shape[3]))
    hats = (1 - ((torch.arange(side)[:, None] + 0.5) / side + 0.5 - torch.arange(3)).abs()).clamp(min=0)
    weight = torch.einsum("yi,xj,oc->yxocij", hats, hats, torch.eye(means.shape[1])).flatten(0, 2)
    padded = F.pad(means.contiguous(), (1, 1, 1, 1), "replicate").contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", enabled=False):
        return depth_to_space(F.conv2d(padded, weight), side)


def depth_to_space(blocks: Tensor, side: int) -> Tensor:
    """Pixels from channels in the order row, column, colour. Phones have this order, and not ``pixel_shuffle``'s."""
    count, channels, height, width = blocks.shape
    shape = count, channels // side**2, height * side, width * side
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return torch.onnx.ops.symbolic("DepthToSpace", [blocks], {"blocksize": side}, dtype=blocks.dtype, shape=shape)
    rows = blocks.permute(0, 2, 3, 1).unflatten(3, (side, -1)).transpose(2, 3)
    return rows.reshape(count, shape[2], shape[3], shape[1]).permute(0, 3, 1, 2)


def _on_cpu(image: Tensor) -> bool:
    return image.is_cpu and not torch.compiler.is_compiling()
