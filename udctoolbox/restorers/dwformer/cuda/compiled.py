"""DWFormer for training on a GPU: (N, H, W, C) throughout, compiled around Triton layers."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from udctoolbox.restorers.dwformer.cuda.linear import linear
from udctoolbox.restorers.dwformer.cuda.mlp import padded_sides, residual_mlp
from udctoolbox.restorers.dwformer.cuda.pooling import depthwise_and_mean
from udctoolbox.restorers.dwformer.folding import after_norm, padded


def _normalised(norm: Any, layer: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and bias with which ``layer`` does the work of ``norm`` on these pixels too."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean = pixels.float().mean(0)
        variance = (pixels.float().square().mean(0) - mean.square()).clamp(min=0)
        with torch.no_grad():
            norm.num_batches_tracked.add_(1)
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(pixels) / (len(pixels) - 1)), norm.momentum)
    weight, bias = after_norm(layer, norm, mean, variance)
    return weight.flatten(1), bias


def block_forward(block: Any, z: Tensor) -> Tensor:
    """What ``block(z)`` gives, for z (N, H, W, C)."""
    count, channels, excite = len(z), z.shape[3], block.attention.excite
    pixels = z.reshape(-1, channels)
    weight, bias = _normalised(block.norm1, block.mix[0], pixels)
    mixed = linear(pixels[None], weight[None], bias, None).view(z.shape)
    hidden, mean = depthwise_and_mean(mixed, block.mix[1], block.attention.score)
    # Sums and not matrix products, so that they fuse with their neighbours.
    gate = ((mean[:, None] * excite[0].weight).sum(2).relu()[:, None] * excite[2].weight).sum(2).sigmoid()
    gated = block.project.weight.flatten(1) * gate[:, None]
    pixels = linear(hidden, gated, block.project.bias, pixels.view(count, -1, channels)).view(-1, channels)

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
