"""Making sizes fit a network."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_to_multiple(image: Tensor, multiple: int, min_size: int = 1) -> Tensor:
    """Extend (N, C, H, W) at the bottom and right, by mirroring where the image is large enough for that."""
    height, width = image.shape[-2:]
    bottom, right = (-(-max(side, min_size) // multiple) * multiple - side for side in (height, width))
    if not (bottom or right):
        return image
    return F.pad(image, (0, right, 0, bottom), mode="reflect" if bottom < height and right < width else "replicate")


def mirrored(positions: Tensor, length: int) -> Tensor:
    """Indices into an image that is mirrored without end."""
    folded = positions % (2 * length)
    return torch.minimum(folded, 2 * length - 1 - folded)
