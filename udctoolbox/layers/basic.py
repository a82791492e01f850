"""Small layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of (N, C, H, W)."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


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
        count, _, height, width = features.shape
        size, shift = self.window, self.shift
        # Padding stands in for the cyclic shift: windows at the border are masked either way.
        padding = (shift, -(width + shift) % size, shift, -(height + shift) % size)
        qkv = F.pad(self.qkv(features), padding)
        rows, columns = qkv.shape[2] // size, qkv.shape[3] // size
        qkv = qkv.reshape(count, 3, self.heads, -1, rows, size, columns, size).permute(1, 0, 4, 6, 2, 5, 7, 3)
        query, key, value = qkv.reshape(3, count, rows * columns, self.heads, size * size, -1)
        outside = F.pad(features.new_zeros(height, width), padding, value=-1e4)
        outside = outside.view(rows, size, columns, size).transpose(1, 2).reshape(-1, 1, 1, size * size)
        mask = (self.position_bias[:, self.offsets] + outside).to(query.dtype)
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        mixed = mixed.view(count, rows, columns, self.heads, size, size, -1).permute(0, 3, 6, 1, 4, 2, 5)
        return mixed.reshape(count, -1, rows * size, columns * size)[..., shift : shift + height, shift : shift + width]


class Residual(nn.Sequential):
    """Adds its layers' output to its input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def start_near_zero(layer: nn.Module, gain: float = 0.01) -> None:
    """Shrink the last layer of a residual branch, so that training starts from the branch's input."""
    for parameter in layer.parameters():
        parameter.data *= gain
