"""The interface of a restorer."""

import torch.nn.functional as F
from torch import Tensor

from udctoolbox.component import Model
from udctoolbox.registry import RESTORERS


class Restorer(Model):
    """Turns degraded images (N, C, H, W) into clean ones, in two steps.

    ``prepare`` sees whole frames, because haze spans them, and learns nothing. ``forward`` sees its result or, in
    training, crops of it that start at even coordinates.
    """

    registry = RESTORERS
    channels: int = 3
    multiple: int = 1
    """``forward`` needs a height and width that are multiples of this..."""
    min_size: int = 1
    """...and at least this."""

    def prepare(self, frame: Tensor) -> Tensor:
        """Whole-frame work. The result has the frame's height and width, and any number of channels."""
        return frame

    def forward(self, prepared: Tensor) -> Tensor:
        raise NotImplementedError

    def restore(self, frame: Tensor) -> Tensor:
        """Both steps on whole frames of any size. The result is not clipped."""
        height, width = frame.shape[-2:]
        bottom, right = (-(-max(n, self.min_size) // self.multiple) * self.multiple - n for n in (height, width))
        prepared = self.prepare(frame)
        if bottom or right:
            mode = "reflect" if bottom < height and right < width else "replicate"
            prepared = F.pad(prepared, (0, right, 0, bottom), mode=mode)
        return self(prepared)[..., :height, :width]
