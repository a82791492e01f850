"""DWFormer for training on a GPU: (N, H, W, C) throughout, compiled around two Triton layers."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.kernels.depthwise import depthwise_relu
from udctoolbox.kernels.folding import padded
from udctoolbox.kernels.mlp import padded_sides, residual_mlp


def _normalised(norm: Any, layer: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias with which ``layer`` does BatchNorm's work too, so that no normalised copy is made."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean = pixels.float().mean(0)
        variance = (pixels.float().square().mean(0) - mean.square()).clamp(min=0)
        with torch.no_grad():
            norm.num_batches_tracked.add_(1)
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(pixels) / (len(pixels) - 1)), norm.momentum)
    weight, scale = layer.weight.flatten(1), norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale, layer.bias + (weight * (norm.bias - mean * scale)).sum(1)


def block_forward(block: Any, z: Tensor) -> Tensor:
    """What ``block(z)`` gives, for z (N, H, W, C)."""
    count, _, _, channels = z.shape
    pixels, depthwise, attention = z.reshape(-1, channels), block.mix[1], block.attention
    mixed = F.linear(pixels, *_normalised(block.norm1, block.mix[0], pixels)).view(z.shape)
    hidden = depthwise_relu(mixed, depthwise.weight.reshape(channels, 25).T, depthwise.bias).view(count, -1, channels)
    # Sums and not matrix products, so that they fuse with their neighbours.
    scores = (hidden * attention.score.weight.flatten()).sum(2, keepdim=True) + attention.score.bias
    gate = attention.excite((hidden * scores.softmax(1)).sum(1))
    gated = (hidden * gate[:, None]).view(-1, channels)
    pixels = pixels + F.linear(gated, block.project.weight.flatten(1), block.project.bias)

    (expand, bias), contract = _normalised(block.norm2, block.mlp[0], pixels), block.mlp[2]
    side, wide = padded_sides(channels, len(bias))
    first = padded(expand.T, side, wide), padded(bias, wide)
    second = padded(contract.weight.flatten(1).T, wide, side), padded(contract.bias, side)
    return residual_mlp(pixels, *first, *second).view(z.shape)


_compile = cache(lambda function: torch.compile(function, dynamic=False))


def call_compiled(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Blocks of one width and ratio share their code: there are four kinds, with live and with frozen BatchNorm."""
    with torch._dynamo.config.patch(recompile_limit=64), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")
        return _compile(function)(*arguments)


def compiled_block(block: Any, z: Tensor) -> Tensor:
    """What ``block(z)`` gives, for z (N, C, H, W)."""
    return call_compiled(block_forward, block, z.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
