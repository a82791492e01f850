"""The interface of a generator's stages."""

from torch import Tensor

from udctoolbox.component import Component
from udctoolbox.registry import DEGRADATIONS


class Degradation(Component):
    """One step of image formation on a batch (N, C, H, W), which keeps its shape.

    Random stages draw from torch's global generator, in eval mode too, so seeding it fixes their output.
    """

    registry = DEGRADATIONS

    def forward(self, image: Tensor) -> Tensor:
        raise NotImplementedError
