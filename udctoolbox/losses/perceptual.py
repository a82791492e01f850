"""Losses on the features of a pretrained VGG-16. Its weights are downloaded on first use."""

from collections.abc import Sequence
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from udctoolbox.errors import InputError
from udctoolbox.losses.base import Loss
from udctoolbox.metrics.perceptual import LPIPS, VGG_TAPS, imagenet_normalise, vgg16_features
from udctoolbox.registry import LOSSES

Layer = Literal["relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3"]


@LOSSES.register_module()
class Perceptual(Loss):
    """The mean squared error of VGG-16's features (Johnson et al. 2016), summed over ``layers``."""

    example = dict(pretrained=False)

    def __init__(self, *, layers: Sequence[Layer] = ("relu2_2",), pretrained: bool = True) -> None:
        super().__init__()
        if not layers:
            raise InputError(f"Perceptual needs at least one of the layers {', '.join(VGG_TAPS)}.")
        self.taps = {VGG_TAPS[layer] for layer in layers}
        self.features = vgg16_features(pretrained=pretrained)[: max(self.taps) + 1]

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if output.shape[1] != 3:
            raise InputError(f"The loss Perceptual needs RGB images, not {output.shape[1]} channels. Drop it.")
        output, target = imagenet_normalise(output), imagenet_normalise(target)
        total = output.new_zeros(())
        for index, layer in enumerate(self.features):  # apart, so that the target's pass keeps no activations
            output, target = layer(output), layer(target)
            if index in self.taps:
                total = total + F.mse_loss(output.float(), target.float())
        return total


@LOSSES.register_module(name="LPIPS")
class LPIPSLoss(Loss):
    """The mean LPIPS distance on VGG-16."""

    example = dict(pretrained=False)

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.metric = LPIPS(pretrained=pretrained)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.metric(output, target).mean()
