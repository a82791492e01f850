"""A depth-wise convolution that trains quickly on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MirroredDepthwise(nn.Conv2d):
    """A depth-wise convolution with mirrored borders. ``quick_gradient`` is for training on a CPU."""

    quick_gradient = False

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(width, width, kernel, padding=kernel // 2, groups=width, padding_mode="reflect")

    def forward(self, features: Tensor) -> Tensor:
        if not (self.quick_gradient and self.training):
            return super().forward(features)
        assert self.bias is not None
        with torch.autocast("cpu", enabled=False):  # which would pad in float32
            padded = F.pad(features, self._reversed_padding_repeated_twice, mode="reflect")
            return _QuickGradient.apply(padded, self.weight.to(padded.dtype), self.bias.to(padded.dtype))


class _QuickGradient(torch.autograd.Function):
    """oneDNN has no kernel for this weight gradient, which is itself a depth-wise convolution: 5 to 8 times faster."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(padded, weight)
        return F.conv2d(padded, weight, bias, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        padded, weight = ctx.saved_tensors
        channels, reach = len(weight), weight.shape[-1] - 1
        # The batch becomes one tall image, and the gradient, with empty rows between the images, its kernel.
        tall = padded.permute(0, 2, 3, 1).reshape(1, -1, padded.shape[3], channels).permute(0, 3, 1, 2)
        kernel = gradient.new_zeros(channels, len(padded), padded.shape[2], gradient.shape[3])
        kernel[:, :, :-reach] = gradient.transpose(0, 1)
        for_weight = F.conv2d(tall, kernel.flatten(1, 2)[:, None, :-reach], groups=channels)
        for_input = F.conv2d(gradient, weight.flip(2, 3), padding=reach, groups=channels)
        return for_input, for_weight.transpose(0, 1), kernel.sum((1, 2, 3))
