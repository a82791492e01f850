"""Restormer: Zamir et al., "Efficient Transformer for High-Resolution Image Restoration", CVPR 2022."""

from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.layers.basic import ChannelNorm, start_near_zero
from udctoolbox.layers.convolutional import conv
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

PerLevel = tuple[int, int, int, int]
_conv = partial(conv, bias=False)


class BiasFreeNorm(nn.Module):
    """Divides by the deviation over channels, and neither subtracts their mean nor adds a bias."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        centred = features.float() - features.mean(1, keepdim=True, dtype=torch.float32)
        scale = (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        return (features * scale).to(features.dtype) * self.weight[:, None, None]


class MDTA(nn.Module):
    """Multi-Dconv head transposed attention: channels attend to channels, so the cost is linear in the pixels."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.qkv = nn.Sequential(_conv(width, 3 * width, 1), _conv(3 * width, 3 * width, 3, groups=3 * width))
        self.project = _conv(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        heads, height = len(self.temperature), features.shape[2]
        query, key, value = rearrange(self.qkv(features), "n (qkv h c) y x -> qkv n h c (y x)", qkv=3, h=heads)
        with torch.autocast(features.device.type, enabled=False):  # sums over all pixels
            query, key = F.normalize(query.float(), dim=-1), F.normalize(key.float(), dim=-1)
            attention = (query @ key.mT * self.temperature).softmax(-1).to(value.dtype)
        mixed = rearrange(value.mT @ attention.mT, "n h (y x) c -> n y x (h c)", y=height)
        return self.project(mixed.permute(0, 3, 1, 2))  # in channels-last layout, in which convolutions are fastest


class GDFN(nn.Module):
    """The gated-Dconv feed-forward network."""

    def __init__(self, width: int, expansion: float) -> None:
        super().__init__()
        hidden = int(width * expansion)
        self.expand = nn.Sequential(_conv(width, 2 * hidden, 1), _conv(2 * hidden, 2 * hidden, 3, groups=2 * hidden))
        self.project = _conv(hidden, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        gate, values = self.expand(features).chunk(2, 1)
        return self.project(F.gelu(gate) * values)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, expansion: float, bias_free: bool) -> None:
        super().__init__()
        normalise = BiasFreeNorm if bias_free else ChannelNorm
        self.norm1, self.attention = normalise(width), MDTA(width, heads)
        self.norm2, self.feed_forward = normalise(width), GDFN(width, expansion)

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.attention(self.norm1(features))
        return features + self.feed_forward(self.norm2(features))


@RESTORERS.register_module()
class Restormer(Restorer):
    """A four-level U-Net of transformer blocks that attend across channels (Zamir et al. 2022).

    ``bias_free`` chooses the LayerNorm of the distillation paper's teacher. ``head_gain`` scales the last layer's
    initial weights: near zero, training starts from the input image.
    """

    multiple = 8
    example = dict(width=8, depths=(1, 1, 1, 1), refinement_depth=1)

    def __init__(
        self,
        *,
        channels: int = 3,
        width: int = 48,
        depths: PerLevel = (4, 6, 6, 8),
        heads: PerLevel = (1, 2, 4, 8),
        refinement_depth: int = 4,
        expansion: float = 2.66,
        bias_free: bool = False,
        head_gain: float = 0.01,
    ) -> None:
        super().__init__()
        self.channels = channels
        widths = [width * 2**level for level in range(4)]
        if width < 2 or width % 2 or any(n < 1 or c % n for c, n in zip(widths, heads, strict=True)):
            raise InputError(f"Restormer's width must be even, and heads {heads} must divide the widths {widths}.")

        def stage(level: int, width: int, depth: int) -> nn.Sequential:
            return nn.Sequential(*(TransformerBlock(width, heads[level], expansion, bias_free) for _ in range(depth)))

        self.stem = _conv(channels, width, 3)
        self.encoders = nn.ModuleList(stage(level, widths[level], depths[level]) for level in range(3))
        self.downs = nn.ModuleList(nn.Sequential(_conv(c, c // 2, 3), nn.PixelUnshuffle(2)) for c in widths[:3])
        self.bottleneck = stage(3, widths[3], depths[3])
        self.ups = nn.ModuleList(nn.Sequential(_conv(c, 2 * c, 3), nn.PixelShuffle(2)) for c in widths[:0:-1])
        # At full size the skip is concatenated and not reduced.
        self.reducers = nn.ModuleList([*(_conv(2 * c, c, 1) for c in widths[2:0:-1]), nn.Identity()])
        self.decoders = nn.ModuleList(stage(level, widths[max(level, 1)], depths[level]) for level in (2, 1, 0))
        self.refinement = stage(0, widths[1], refinement_depth)
        self.head = _conv(widths[1], channels, 3)
        start_near_zero(self.head, head_gain)

    def forward(self, prepared: Tensor) -> Tensor:
        features, skips = self.stem(prepared), []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.bottleneck(features)
        for up, reducer, decoder in zip(self.ups, self.reducers, self.decoders, strict=True):
            features = decoder(reducer(torch.cat([up(features), skips.pop()], 1)))
        return prepared + self.head(self.refinement(features))
