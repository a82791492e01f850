"""The interface of a camera simulator."""

from torch import Tensor

from udctoolbox.component import Model
from udctoolbox.registry import GENERATORS


class Generator(Model):
    """Turns whole clean frames (N, C, H, W) into degraded ones, both in ``info.input_space``."""

    registry = GENERATORS
    frame_size: tuple[int, int] | None = None
    """Height and width of the camera's frames, if its model depends on the position in them."""

    def forward(self, clean: Tensor) -> Tensor:
        raise NotImplementedError
