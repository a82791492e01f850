"""UCMNet: Kim, Kim, Oh and Kim, "UCMNet: Uncertainty-Aware Context Memory Network for Under-Display Camera Image
Restoration", CVPR 2026."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import ChannelNorm, Residual
from udctoolbox.layers.convolutional import ChannelGate, conv, leaky
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.baselines.nafnet import SimpleGate

_LEVELS = 4
_KEY_MOMENTUM = 0.9


class OnMagnitudes(nn.Sequential):
    """Applies its layers to the magnitudes of the unscaled spectrum, and keeps the phases."""

    def forward(self, features: Tensor) -> Tensor:
        # Real and imaginary parts apart: a CPU's complex `abs`, `angle` and `polar` take longer than the FFTs.
        spectrum = torch.fft.rfft2(features.float())
        real, imaginary = spectrum.real, spectrum.imag
        empty = real.detach().square() + imaginary.detach().square() < 1e-20  # such a bin has the phase 0
        real = real.masked_fill(empty, 1)
        magnitudes = (real.square() + imaginary.square()).sqrt()
        gains = super().forward(magnitudes.masked_fill(empty, 0)) / magnitudes
        restored = torch.fft.irfft2(torch.complex(real * gains, imaginary * gains), features.shape[2:])
        return restored.contiguous(memory_format=torch.channels_last)


class Block(nn.Module):
    """A step in the frequency domain and a gated one in space, each scaled by a gain that starts at 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frequency = nn.Sequential(
            ChannelNorm(width, eps=1e-6), OnMagnitudes(conv(width, width), leaky(0.1), conv(width, width))
        )
        self.spatial = nn.Sequential(
            ChannelNorm(width, eps=1e-6),
            conv(width, width, groups=width),
            conv(width, 2 * width),
            conv(2 * width, 2 * width, groups=2 * width),
            SimpleGate(),
            ChannelGate(conv(width, width, 1)),
            conv(width, width, 1),
        )
        self.beta, self.gamma = (nn.Parameter(torch.zeros(width, 1, 1)) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.frequency(features) * self.beta
        return features + self.spatial(features) * self.gamma


def _feed_forward(width: int) -> Residual:
    wide = 4 * width
    return Residual(
        ChannelNorm(width),
        *(conv(width, wide, 1, bias=False), nn.GELU()),
        *(conv(wide, wide, groups=wide, bias=False), nn.GELU()),
        conv(wide, width, 1, bias=False),
    )


class ChannelAttention(nn.Module):
    """Attention between channels, scored by their cosines over all positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.output = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        query, key, value = self.qkv(pixels.flatten(1, 2)).chunk(3, 2)
        query, key = (F.normalize(part.float(), dim=1) for part in (query, key))
        weights = (key.mT @ query * self.scale).softmax(2)
        return self.output(value @ weights.mT).reshape(pixels.shape).permute(0, 3, 1, 2)


class Memory(nn.Module):
    """Prompts that each pixel's uncertainty looks up by its cosine with their keys.

    The keys are running means of the pixels nearest to them. The authors count them among the parameters.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.keys = nn.Parameter(torch.randn(size, width), requires_grad=False)
        self.prompts = nn.Parameter(torch.rand(size, width))

    def forward(self, guide: Tensor) -> Tensor:
        pixels = guide.permute(0, 2, 3, 1)
        directions = F.normalize(pixels, dim=3)
        if self.training:
            self._update_keys(pixels.flatten(0, 2), directions.flatten(0, 2))
        return (self._cosines(directions).softmax(3) @ self.prompts).permute(0, 3, 1, 2)

    def _cosines(self, directions: Tensor) -> Tensor:
        return F.linear(directions, F.normalize(self.keys.detach(), dim=1))

    @torch.no_grad()
    def _update_keys(self, pixels: Tensor, directions: Tensor) -> None:
        # A product with the assignments, because a GPU's `index_add` is not repeatable.
        nearest = self._cosines(directions).max(1, keepdim=True).indices
        assigned = (nearest == torch.arange(len(self.keys), device=pixels.device)).to(pixels.dtype)
        means = assigned.T @ pixels / (assigned.sum(0, dtype=torch.float32)[:, None] + 1e-6)
        self.keys.lerp_(means.to(self.keys.dtype), 1 - _KEY_MOMENTUM)


class MemoryAttention(nn.Module):
    """Attention within rows and within columns at half size, whose keys come from the memory."""

    def __init__(self, width: int, memory: int) -> None:
        super().__init__()
        self.memory, self.down = Memory(width, memory), conv(width, width, stride=2, bias=False)
        self.query_value, self.key = nn.Linear(width, 2 * width, bias=False), nn.Linear(width, width, bias=False)
        self.scale = nn.Parameter(torch.ones(1))
        self.output, self.up = nn.Linear(width, width), nn.ConvTranspose2d(width, width, 2, stride=2, bias=False)
        self.refine = nn.Sequential(
            *(part for _ in range(2) for part in (conv(width, width, bias=False), nn.ReLU(inplace=True)))
        )

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        half = self.down(features)
        prompts = F.interpolate(self.memory(guide), half.shape[2:], mode="bilinear")
        query, value = self.query_value(half.permute(0, 2, 3, 1)).chunk(2, 3)
        key = self.key(prompts.permute(0, 2, 3, 1))
        query, key = (F.normalize(query, dim=3) * self.scale).to(value.dtype), F.normalize(key, dim=3).to(value.dtype)
        rows = F.scaled_dot_product_attention(query, key, value, scale=1.0)  # each row of (N, H, W, C) is a head
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        columns = F.scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2)
        mixed = self.up(self.output((rows + columns) / 2).permute(0, 3, 1, 2))
        return self.refine(features + mixed[..., : features.shape[2], : features.shape[3]])


class Transformer(nn.Module):
    def __init__(self, width: int, memory: int) -> None:
        super().__init__()
        self.attention = MemoryAttention(width, memory)
        self.rest = nn.Sequential(_feed_forward(width), Residual(ChannelAttention(width)), _feed_forward(width))

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        return self.rest(features + self.attention(features, guide))


def _with_elu(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ELU(inplace=True))))


class DecoderLevel(nn.Module):
    """Restores one scale, guided by features of its uncertainty. The two heads serve only the loss."""

    def __init__(self, channels: int, width: int, memory: int) -> None:
        super().__init__()
        self.block, self.transformer = Block(width), Transformer(width, memory)
        self.up = nn.ConvTranspose2d(width, width, 2, stride=2, bias=False)
        self.guide = _with_elu(conv(width, width), conv(width, width))
        self.uncertainty = _with_elu(conv(width, channels, 1))
        self.image = _with_elu(conv(width, width // 2), conv(width // 2, width // 4), conv(width // 4, channels, 1))

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        return self.up(self.transformer(self.block(features), guide))


@RESTORERS.register_module()
class UCMNet(Restorer):
    """A U-Net of frequency blocks, whose decoder looks prompts up in a memory by uncertainty (Kim et al. 2026)."""

    multiple = 1 << _LEVELS
    example = dict(width=8, memory=16)

    def __init__(self, *, channels: int = 3, width: int = 64, memory: int = 256) -> None:
        super().__init__()
        if width < 4 or memory < 1:
            raise InputError(f"UCMNet needs a width from 4 and a memory from 1, not {width} and {memory}.")
        self.channels = channels
        self.stem, self.head = conv(channels, width), conv(width, channels, bias=False)
        self.encoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 2, stride=2, bias=False), Block(width)) for _ in range(_LEVELS)
        )
        self.middle = nn.Sequential(Residual(Block(width)), Block(width))
        self.decoder = nn.ModuleList(DecoderLevel(channels, width, memory) for _ in range(_LEVELS))
        self.uncertainty = _with_elu(conv(width, width), conv(width, channels, 1))

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.head(self._decode(prepared, None))

    def with_uncertainty(self, prepared: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The restored image and its uncertainty, from full size to a sixteenth, for the task ``Uncertainty``."""
        coarse: list[tuple[Tensor, Tensor]] = []
        features = self._decode(prepared, coarse)
        return [(prepared + self.head(features), self.uncertainty(features)), *coarse[::-1]]

    def _decode(self, image: Tensor, outputs: list[tuple[Tensor, Tensor]] | None) -> Tensor:
        """The features at full size. ``outputs``, if given, collects the coarser scales' images and uncertainties."""
        features = self.stem(image)
        skips = [features := level(features) for level in self.encoder]
        features = self.middle(features)
        for level in self.decoder:
            assert isinstance(level, DecoderLevel)
            features = features + skips.pop()
            guide = level.guide(features)
            if outputs is not None:
                small = F.interpolate(image, features.shape[2:], mode="bilinear")
                outputs.append((small + level.image(features), level.uncertainty(guide)))
            features = level(features, guide)
        return features
