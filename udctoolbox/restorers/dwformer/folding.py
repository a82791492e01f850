"""A DWFormer block's weights, with BatchNorm folded into the convolutions that follow it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Affine(NamedTuple):
    """A convolution's weight (outputs, inputs, height, width) and bias."""

    weight: Tensor
    bias: Tensor


class FoldedBlock(NamedTuple):
    """The layers in the order in which they act."""

    mix: Affine
    depthwise: Affine
    score: Tensor
    """(C,). Its bias is left out, since a softmax ignores it."""
    excite: nn.Sequential
    project: Affine
    expand: Affine
    contract: Affine


def affine(convolution: Any, norm: Any = None) -> Affine:
    layer = convolution if norm is None else after_norm(convolution, norm, norm.running_mean, norm.running_var)
    return Affine(layer.weight.detach().float(), layer.bias.detach().float())


def after_norm(convolution: Any, norm: Any, mean: Tensor, variance: Tensor) -> Affine:
    """The 1x1 convolution that also does the work of the BatchNorm before it, so that no normalised copy is made."""
    weight, scale = convolution.weight.float(), norm.weight * (variance + norm.eps).rsqrt()
    shift = norm.bias - mean * scale
    return Affine(weight * scale[:, None, None], convolution.bias + (weight.flatten(1) * shift).sum(1))


def fold(block: Any) -> FoldedBlock:
    return FoldedBlock(
        affine(block.mix[0], block.norm1),
        affine(block.mix[1]),
        block.attention.score.weight.detach().float().flatten(),
        block.attention.excite,
        affine(block.project),
        affine(block.mlp[0], block.norm2),
        affine(block.mlp[2]),
    )


def padded(tensor: Tensor, *sides: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The last axes extended with zeros to ``sides``, as Triton needs powers of two."""
    padding = [n for axis, side in enumerate(reversed(sides)) for n in (0, side - tensor.shape[-1 - axis])]
    return nn.functional.pad(tensor, padding).to(dtype).contiguous()
