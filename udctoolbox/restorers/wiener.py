"""The classical restorer."""

from typing import Any

from torch import Tensor

from udctoolbox.core.replay import replayed
from udctoolbox.errors import InputError
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.physical import CameraRestorer


@RESTORERS.register_module()
class Wiener(CameraRestorer):
    """Wiener deconvolution of a calibrated camera, after removing its haze. It has no weights to train.

    The filter is ``conj(K) / (|K|^2 + r)`` with the ratio ``r`` of noise to signal taken from the calibration. That
    ratio grows with frequency, so the filter also denoises, which Zhou et al. (2021) do in a step of its own.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        penalty: Scales ``r``: more is smoother.
    """

    def __init__(self, *, camera: Any, penalty: float = 0.25) -> None:
        super().__init__(camera)
        if not penalty > 0:
            raise InputError(f"Wiener's penalty must be positive, not {penalty}.")
        self.penalty = penalty

    @replayed
    def prepare(self, frame: Tensor) -> Tensor:
        return self.camera.invert(frame, [self.penalty])[0]

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared
