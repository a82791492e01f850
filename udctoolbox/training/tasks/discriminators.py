"""Networks that tell real degraded images from generated ones."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.registry import ComponentRegistry

DISCRIMINATORS = ComponentRegistry("discriminator")


@DISCRIMINATORS.register_module()
class UNetDiscriminator(nn.Module):
    """Scores each pixel of a degraded image, given the clean one."""

    def __init__(self, *, channels: int = 3, width: int = 64) -> None:
        super().__init__()

        def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False)
            return nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(0.2))

        widths = [width * 2**level for level in range(4)]
        self.stem = nn.Sequential(nn.Conv2d(2 * channels, width, 3, padding=1), nn.LeakyReLU(0.2))
        self.down = nn.ModuleList(layer(a, b, 4, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(layer(a, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Sequential(layer(width, width), layer(width, width), nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, degraded: Tensor, clean: Tensor) -> Tensor:
        height, width = clean.shape[-2:]
        skips = [self.stem(pad_to_multiple(torch.cat([degraded, clean], 1), 8))]
        for layer in self.down:
            skips.append(layer(skips[-1]))
        features = skips.pop()
        for layer in self.up:
            features = layer(F.interpolate(features, scale_factor=2, mode="bilinear")) + skips.pop()
        return self.head(features)[..., :height, :width]
