"""The interface of a camera simulator."""

import torch
from torch import Tensor

from udctoolbox.core.component import Model
from udctoolbox.errors import InputError
from udctoolbox.registry import GENERATORS


class Generator(Model):
    """Turns whole clean frames (N, C, H, W) into degraded ones, both in ``info.input_space``.

    Calling it also takes one frame (C, H, W), and uint8 or uint16, whose full range is white. The result is floats with
    1.0 for white, in the shape that was given. ``forward`` only ever sees a batch of floats.
    """

    registry = GENERATORS

    def __call__(self, clean: Tensor) -> Tensor:
        if not isinstance(clean, Tensor):
            raise InputError(f"A generator takes a tensor (N, C, H, W), not {type(clean).__name__}.")
        if clean.ndim not in (3, 4) or clean.shape[-1] <= 4 < clean.shape[-3]:
            raise InputError(f"A generator takes (N, C, H, W) or (C, H, W), channels first, not {tuple(clean.shape)}.")
        if clean.dtype in (torch.uint8, torch.uint16):
            clean = clean.float() / torch.iinfo(clean.dtype).max
        elif not clean.is_floating_point():
            raise InputError(f"A generator takes floats with 1.0 for white, uint8 or uint16, not {clean.dtype}.")
        return super().__call__(clean) if clean.ndim == 4 else super().__call__(clean[None])[0]

    def forward(self, clean: Tensor) -> Tensor:
        raise NotImplementedError
