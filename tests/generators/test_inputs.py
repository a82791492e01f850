import numpy as np
import pytest
import torch

from udctoolbox import InputError
from udctoolbox.generators.base import Generator


class Halving(Generator):
    """As a plugin would write one."""

    def forward(self, clean):
        assert clean.ndim == 4
        return clean.clamp(max=1) / 2


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 5, 7)])
@pytest.mark.parametrize(("dtype", "fifth"), [(torch.uint8, 51), (torch.uint16, 13107), (torch.float32, 0.2)])
def test_integers_and_single_frames_are_converted(shape, dtype, fifth):
    torch.testing.assert_close(Halving()(torch.full(shape, fifth, dtype=dtype)), torch.full(shape, 0.1))


@pytest.mark.parametrize(
    "frame",
    [np.ones((1, 3, 8, 8)), *map(torch.ones, [(8, 8), (8, 8, 3), (1, 8, 8, 3)]), torch.ones(1, 3, 8, 8).long()],
)
def test_anything_else_is_refused(frame):
    with pytest.raises(InputError, match="A generator takes"):
        Halving()(frame)
