"""The interface of a restorer."""

from torch import Tensor

from udctoolbox.blocks.padding import pad_to_multiple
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
        return self(pad_to_multiple(self.prepare(frame), self.multiple, self.min_size))[..., :height, :width]
