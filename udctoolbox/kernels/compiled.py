"""DWFormer's block for training on a GPU: (N, H, W, C) throughout, compiled around the Triton depth-wise layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.kernels.depthwise import depthwise_relu


def _linear(layer: Any, pixels: Tensor) -> Tensor:
    return F.linear(pixels, layer.weight.flatten(1), layer.bias)


def _norm(layer: Any, pixels: Tensor) -> Tensor:
    if layer.training:
        layer.num_batches_tracked.add_(1)
    statistics = (layer.running_mean, layer.running_var)
    return F.batch_norm(pixels, *statistics, layer.weight, layer.bias, layer.training, layer.momentum, layer.eps)


def block_forward(block: Any, z: Tensor) -> Tensor:
    """What ``block(z)`` gives, for z (N, H, W, C)."""
    count, _, _, channels = z.shape
    pixels, depthwise, attention = z.reshape(-1, channels), block.mix[1], block.attention
    mixed = _linear(block.mix[0], _norm(block.norm1, pixels)).view(z.shape)
    hidden = depthwise_relu(mixed, depthwise.weight.reshape(channels, 25).T, depthwise.bias).view(count, -1, channels)
    # Sums and not matrix products, so that they fuse with their neighbours.
    scores = (hidden * attention.score.weight.flatten()).sum(2, keepdim=True) + attention.score.bias
    gate = attention.excite((hidden * scores.softmax(1)).sum(1))
    pixels = pixels + _linear(block.project, (hidden * gate[:, None]).view(-1, channels))
    return (pixels + _linear(block.mlp[2], _linear(block.mlp[0], _norm(block.norm2, pixels)).relu())).view(z.shape)


# Blocks of one width and ratio share their code: DWFormer has four kinds, each with live and with frozen BatchNorm.
_compiled = torch.compile(block_forward, dynamic=False)


def compiled_block(block: Any, z: Tensor) -> Tensor:
    """What ``block(z)`` gives, for z (N, C, H, W)."""
    with torch._dynamo.config.patch(recompile_limit=64):
        return _compiled(block, z.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
