"""The interface of a camera simulator."""

from torch import Tensor

from udctoolbox.core.component import Model
from udctoolbox.registry import GENERATORS


class Generator(Model):
    """Turns whole clean frames (N, C, H, W) into degraded ones, both in ``info.input_space``."""

    registry = GENERATORS

    def forward(self, clean: Tensor) -> Tensor:
        raise NotImplementedError
