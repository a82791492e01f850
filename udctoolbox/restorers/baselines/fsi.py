"""FSI: Liu, Wang, Li, Wang and Qian, "FSI: Frequency and Spatial Interactive Learning for Image Restoration in
Under-Display Cameras", ICCV 2023."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.convolutional import WeightNormConv, conv, leaky
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.baselines.bnudc import ColourBranch

Streams = tuple[Tensor, Tensor]
"""The spatial and the frequency stream."""
_SLOPE = 0.05


def _activated(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    return nn.Sequential(WeightNormConv(inputs, outputs, size), leaky(_SLOPE))


class Distiller(nn.Module):
    """Information distillation: each convolution keeps half of its channels, and passes on the other half."""

    def __init__(self, width: int) -> None:
        super().__init__()
        part = width // 4
        self.first, self.second = _activated(width, 2 * part), _activated(part, 2 * part)
        self.third, self.join = _activated(part, part), WeightNormConv(3 * part, width)

    def forward(self, features: Tensor) -> Tensor:
        first, rest = self.first(features).chunk(2, 1)
        second, rest = self.second(rest).chunk(2, 1)
        return features + self.join(torch.cat([first, second, self.third(rest)], 1))


class SpectralLayer(nn.Module):
    """Mixes channels in the spectra of the rows, for one half of them, and of the columns, for the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.narrow, self.widen = _activated(width, half, 1), WeightNormConv(half, width, 1)
        self.mix = nn.ModuleList(_activated(half, half, 1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        narrow, halves = self.narrow(features), []
        for half, mix, axis in zip(narrow.float().chunk(2, 1), self.mix, (3, 2), strict=True):
            spectrum = torch.fft.rfft(half, dim=axis, norm="ortho")
            real, imaginary = mix(torch.cat([spectrum.real, spectrum.imag], 1)).float().chunk(2, 1)
            halves.append(torch.fft.irfft(torch.complex(real, imaginary), half.shape[axis], axis, "ortho"))
        return self.widen(narrow + torch.cat(halves, 1))


class Unit(nn.Module):
    """Each stream takes in the other, as far as a gate lets it at each position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.distillers = nn.ModuleList(Distiller(width) for _ in range(2))
        self.spectral = nn.ModuleList(SpectralLayer(width) for _ in range(2))
        self.gate = nn.ModuleList([conv(2 * width, 2, 1, bias=False)])
        self.gate.extend(nn.Conv2d(2, 2, size, padding="same", bias=False) for size in ((1, 5), (5, 1)))

    def forward(self, streams: Streams) -> Streams:
        (spatial, frequency), (squeeze, across, down) = streams, self.gate
        squeezed = squeeze(torch.cat(streams, 1))
        first, second = (across(squeezed) + down(squeezed)).sigmoid().chunk(2, 1)
        return (
            F.leaky_relu_(self.distillers[0](spatial) + self.distillers[1](frequency) * first, _SLOPE),
            F.leaky_relu_(self.spectral[0](spatial) * second + self.spectral[1](frequency), _SLOPE),
        )


class Group(nn.Module):
    """Residual blocks of two units each, and a convolution over both streams that is added to the input."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(Unit(width), Unit(width)) for _ in range(blocks))
        self.join = conv(2 * width, 2 * width, bias=False)

    def forward(self, both: Tensor) -> Tensor:
        """``both`` is the two streams, concatenated."""
        streams = both.chunk(2, 1)
        for block in self.blocks:
            streams = tuple(map(torch.add, block(streams), streams))
        return both + self.join(torch.cat(streams, 1))


@RESTORERS.register_module()
class FSI(Restorer):
    """A spatial and a frequency stream that interact, with BNUDC's colour branch (Liu et al. 2023)."""

    multiple = 16
    example = dict(width=8, groups=1, blocks=1, colour_width=4)

    def __init__(
        self, *, channels: int = 3, width: int = 96, groups: int = 3, blocks: int = 2, colour_width: int = 32
    ) -> None:
        super().__init__()
        if width % 4:
            raise InputError(f"FSI's width must be a multiple of 4, not {width}.")
        self.channels = channels
        self.stem = nn.Sequential(nn.PixelUnshuffle(4), conv(16 * channels, width))
        self.trunk = nn.Sequential(*(Group(width, blocks) for _ in range(groups)))
        self.gain, self.offset = (nn.Sequential(conv(2 * width, 16 * channels), nn.PixelShuffle(4)) for _ in range(2))
        self.colour = ColourBranch(channels, colour_width, smoothed=False)

    def forward(self, prepared: Tensor) -> Tensor:
        both = self.trunk(torch.cat([self.stem(prepared)] * 2, 1))
        return self.colour(prepared, prepared * self.gain(both) + self.offset(both))
