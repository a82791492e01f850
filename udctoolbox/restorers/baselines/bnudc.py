"""BNUDC: Koh, Lee and Yoon, "BNUDC: A Two-Branched Deep Neural Network for Restoring Images from Under-Display
Cameras", CVPR 2022."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import Residual
from udctoolbox.layers.convolutional import WeightNormConv, conv, leaky, repeat
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer


def _filter(features: Tensor, kernel: Tensor) -> Tensor:
    channels = features.shape[1]
    return F.conv2d(features, kernel.repeat(channels, 1, 1, 1), padding=len(kernel) // 2, groups=channels)


class _FilterOnCPU(torch.autograd.Function):
    """``_filter`` with the kernel's gradient by FFT. oneDNN's takes longer for 15x15 than all the rest of a step."""

    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(features, kernel)
        return _filter(features, kernel.to(features.dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, kernel = context.saved_tensors
        side, radius = len(kernel), len(kernel) // 2
        size = [-(-max(length + radius, side) // 8) * 8 for length in features.shape[2:]]  # no shift wraps around
        first, second = (torch.fft.rfft2(maps.to(kernel.dtype), size) for maps in (features, gradient))
        correlation = torch.fft.irfft2((first * second.conj()).sum((0, 1)), size)
        by_kernel = correlation.roll((radius, radius), (0, 1))[:side, :side]
        return _filter(gradient, kernel.flip(0, 1).to(gradient.dtype)), by_kernel


class SharedFilter(nn.Module):
    """One learned kernel for all channels, which starts as the identity. It fills the gaps of a dilated kernel."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(F.pad(torch.ones(1, 1), (side // 2,) * 4))

    def forward(self, features: Tensor) -> Tensor:
        if len(self.kernel) > 3 and features.is_cpu and torch.is_grad_enabled():
            return _FilterOnCPU.apply(features, self.kernel)
        return _filter(features, self.kernel)


class SmoothedDilatedBlock(nn.Module):
    """Four branches of dilations 1, 2, 4 and 8, each after a shared filter, joined and added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(SharedFilter(2 * d - 1), WeightNormConv(width, width // 2, dilation=d), leaky())
            for d in (1, 2, 4, 8)
        )
        self.join = conv(4 * (width // 2), width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return F.leaky_relu_(self.join(torch.cat([branch(features) for branch in self.branches], 1)) + features, 0.2)


class NormalisedSmoothing(nn.Module):
    """A learned 3x3 average of each channel: the weights that fall inside the image sum to 1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.ones(channels, 1, 3, 3))

    def forward(self, image: Tensor) -> Tensor:
        sums = partial(F.conv2d, weight=self.kernel, padding=1, groups=len(self.kernel))
        return sums(image) / sums(torch.ones_like(image))


def _stage(width: int) -> nn.Sequential:
    return repeat(SmoothedDilatedBlock, width, 2)


def _resize(factor: float, inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=factor, mode="bilinear"), conv(inputs, outputs, 1, bias=False))


class ColourBranch(nn.Module):
    """A U-Net at a quarter of the size, which predicts an affine colour transform for each pixel."""

    def __init__(self, channels: int, width: int, *, smoothed: bool) -> None:
        super().__init__()
        if width < 4:
            raise InputError(f"colour_width must be at least 4, not {width}.")
        widths = (width, width * 5 // 4, width * 3 // 2)
        self.smooth = NormalisedSmoothing(channels) if smoothed else nn.Identity()
        self.stem = nn.Sequential(conv(channels, width), SmoothedDilatedBlock(width))
        self.encoder = nn.ModuleList([_stage(width)])
        self.encoder.extend(nn.Sequential(_resize(0.5, a, b), _stage(b)) for a, b in pairwise(widths))
        self.skips = nn.ModuleList(SmoothedDilatedBlock(w) for w in widths[1::-1])
        self.decoder = nn.ModuleList(nn.Sequential(_stage(a), _resize(2, a, b)) for a, b in pairwise(widths[::-1]))
        self.decoder.append(_stage(width))
        self.tail = conv(width, channels * channels + channels)

    def forward(self, image: Tensor, detail: Tensor) -> Tensor:
        """``detail`` under the transform that ``image`` calls for: ``matrix @ detail + shift``."""
        small = F.interpolate(image, scale_factor=0.25, mode="bilinear", align_corners=True)
        features = self.stem(self.smooth(small))
        encoded = [features := level(features) for level in self.encoder]
        for level, skip, beside in zip(self.decoder, self.skips, encoded[1::-1], strict=False):
            features = level(features) + skip(beside)
        maps = self.tail(self.decoder[-1](features)).float()
        maps = F.interpolate(maps, scale_factor=4, mode="bilinear", align_corners=True)
        channels = image.shape[1]
        matrix, shift = maps.split([channels * channels, channels], 1)
        return (matrix.unflatten(1, (channels, channels)) * detail[:, None]).sum(2) + shift


@RESTORERS.register_module()
class BNUDC(Restorer):
    """One branch for detail and one for colour, both of smoothed dilated blocks (Koh et al. 2022)."""

    multiple = 16
    example = dict(width=8, groups=1, blocks=1, colour_width=4)

    def __init__(
        self, *, channels: int = 3, width: int = 72, groups: int = 3, blocks: int = 6, colour_width: int = 32
    ) -> None:
        super().__init__()
        self.channels = channels
        self.stem = nn.Sequential(nn.PixelUnshuffle(2), conv(4 * channels, width), SmoothedDilatedBlock(width))
        self.trunk = repeat(
            lambda w: Residual(repeat(SmoothedDilatedBlock, w, blocks), conv(w, w, bias=False)), width, groups
        )
        self.tail = nn.Sequential(conv(width, 8 * channels), nn.PixelShuffle(2))
        self.colour = ColourBranch(channels, colour_width, smoothed=True)

    def forward(self, prepared: Tensor) -> Tensor:
        gain, offset = self.tail(self.trunk(self.stem(prepared))).chunk(2, 1)
        return self.colour(prepared, prepared * gain + offset)
