"""Small layers."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of (N, C, H, W): timm's ``LayerNorm2d``, without its slow import."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class InstanceNorm(nn.Module):
    """Instance normalisation without scale or shift, in float32. torch's own would undo a channels-last layout."""

    def forward(self, features: Tensor) -> Tensor:
        centred = features - features.mean((2, 3), keepdim=True, dtype=torch.float32)
        return (centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()).to(features.dtype)


class WindowAttention(nn.Module):
    """Swin's self-attention within windows (Liu et al. 2021), without its output projection."""

    offsets: Tensor

    def __init__(self, width: int, *, heads: int, shifted: bool, window: int = 8) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, window // 2 if shifted else 0
        self.qkv = nn.Conv2d(width, 3 * width, 1)
        self.position_bias = nn.Parameter(torch.zeros(heads, (2 * window - 1) ** 2))
        position = (torch.arange(window)[:, None] * (2 * window - 1) + torch.arange(window)).flatten()
        self.register_buffer("offsets", position[:, None] - position + position[-1], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        (height, width), heads, size, shift = features.shape[2:], self.heads, self.window, self.shift
        # Padding stands in for the cyclic shift: windows at the border are masked either way.
        padding = (shift, -(width + shift) % size, shift, -(height + shift) % size)
        qkv = F.pad(self.qkv(features), padding)
        query, key, value = rearrange(
            qkv, "n (qkv h c) (row y) (col x) -> qkv n (row col h) (y x) c", qkv=3, h=heads, y=size, x=size
        )
        outside = F.pad(features.new_zeros(height, width), padding, value=-1e4)
        outside = rearrange(outside, "(row y) (col x) -> (row col) 1 1 (y x)", y=size, x=size)
        mask = (self.position_bias[:, self.offsets] + outside).flatten(0, 1)[None].to(query.dtype)
        mixed, rows = F.scaled_dot_product_attention(query, key, value, mask), qkv.shape[2] // size
        mixed = rearrange(mixed, "n (row col h) (y x) c -> n (h c) (row y) (col x)", row=rows, h=heads, y=size)
        return mixed[..., shift : shift + height, shift : shift + width]


class Residual(nn.Sequential):
    """Adds its layers' output to its input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def start_near_zero(layer: nn.Module, gain: float = 0.01) -> None:
    """Shrink the last layer of a residual branch, so that training starts from the branch's input."""
    for parameter in layer.parameters():
        parameter.data *= gain
