"""The interface of a generator's stages."""

from collections.abc import Sequence

from torch import Tensor

from udctoolbox.core.component import Component
from udctoolbox.errors import InputError
from udctoolbox.registry import DEGRADATIONS


class Degradation(Component):
    """One step of image formation on a batch (N, C, H, W), which keeps its shape.

    Random stages call ``torch.randn`` and its kin without a generator, in eval mode too, so a seed fixes their output.
    """

    registry = DEGRADATIONS
    steady: bool = False
    """Whether what it draws belongs to the camera, and so stays the same through a clip. Noise does not."""

    def forward(self, image: Tensor) -> Tensor:
        raise NotImplementedError


def per_channel(values: float | Sequence[float], image: Tensor) -> Tensor:
    """One value, or one for each of the image's channels, shaped to multiply it."""
    tensor = image.new_tensor(values).view(-1, 1, 1)
    if len(tensor) not in (1, image.shape[1]):
        raise InputError(f"A stage has values for {len(tensor)} channels, but the image has {image.shape[1]}.")
    return tensor
