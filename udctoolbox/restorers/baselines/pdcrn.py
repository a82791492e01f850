"""PDCRN: Hrishikesh, Puthussery, Kuriakose and Jiji, "Transform Domain Pyramidal Dilated Convolution Networks for
Restoration of Under Display Camera Images", ECCV Workshops 2020."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import conv
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

DILATIONS = (3, 2, 1, 1, 1, 1)


def haar(blocks: Tensor) -> Tensor:
    """The orthonormal Haar transform of pixel-unshuffled 2x2 blocks. It is its own inverse."""
    a, b, c, d = blocks.unflatten(1, (-1, 4)).unbind(2)
    return torch.stack([a + b + c + d, a - b + c - d, a + b - c - d, a - b - c + d], 2).flatten(1, 2) / 2


class Pyramid(nn.Module):
    """Densely connected convolutions of falling dilation, whose result is added to the input at a tenth of its size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.start = conv(width, 2 * width)
        self.dilated = nn.ModuleList(conv(n * width, width, dilation=d) for n, d in enumerate(DILATIONS, 2))
        self.merge = nn.Sequential(conv(8 * width, width, 1), nn.ReLU(inplace=True), conv(width, width))

    def forward(self, features: Tensor) -> Tensor:
        stack = self.start(features).relu_()
        for layer in self.dilated:
            stack = torch.cat([stack, layer(stack).relu_()], 1)
        return features.add(self.merge(stack), alpha=0.1)


def _down(width: int) -> list[nn.Module]:
    """TensorFlow pads a 5x5 convolution of stride 2 by one sample before and two after."""
    return [nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(width, 2 * width, 5, stride=2), Pyramid(2 * width)]


def _up(width: int) -> list[nn.Module]:
    return [Pyramid(width), nn.ConvTranspose2d(width, width // 2, 4, stride=2, padding=1)]


@RESTORERS.register_module()
class PDCRN(Restorer):
    """An encoder and decoder of dilated pyramids in the Haar domain (Hrishikesh et al. 2020, P-OLED's winner)."""

    multiple = 16
    example = dict(width=16)

    def __init__(self, *, channels: int = 3, width: int = 16) -> None:
        super().__init__()
        if width % 4:
            raise InputError(f"PDCRN's width must be a multiple of 4, not {width}.")
        self.channels = channels
        stem = nn.Sequential(nn.PixelUnshuffle(2), conv(16 * channels, width, 5), conv(width, width))
        self.encoder = nn.Sequential(stem, Pyramid(width), *_down(width), *_down(2 * width))
        self.decoder = nn.Sequential(
            *_up(4 * width), *_up(2 * width), Pyramid(width), nn.PixelShuffle(2), conv(width // 4, 4 * channels)
        )
        for layer in self.modules():  # Keras's defaults
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, prepared: Tensor) -> Tensor:
        bands = haar(F.pixel_unshuffle(prepared, 2)) / 2  # so that the low band is the block's mean
        return F.pixel_shuffle(2 * haar(self.decoder(self.encoder(bands)).float()), 2)
