"""Any network behind a camera's inverse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from udctoolbox.camera.highlights import invert_with_lamps
from udctoolbox.core.replay import replayed
from udctoolbox.errors import InputError
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.physical import CameraRestorer


@RESTORERS.register_module()
class Inverted(CameraRestorer):
    """Inverts a calibrated camera with its lamps, and hands the Wiener estimate to a plain restorer.

    A network that trains on crops cannot learn to remove haze that spans the frame. Here it does not have to.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        network: A restorer that holds no camera, or its config.
        penalty: Of the Wiener estimate. A small one leaves the denoising to the network.
    """

    example = CameraRestorer.example | dict(network=dict(type="StudentUNet", widths=(4, 8), residual=True))

    def __init__(self, *, camera: Any, network: Any, penalty: float = 0.08) -> None:
        super().__init__(camera)
        self.network: Restorer = RESTORERS.build(network)
        self.arguments["network"] = self.network
        if self.network.frame_size or self.network.channels != self.channels or not penalty > 0:
            raise InputError(f"Inverted needs a positive penalty and a plain network of {self.channels} channels.")
        self.penalty, self.multiple, self.min_size = penalty, self.network.multiple, self.network.min_size

    @property
    def safe_precisions(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.network.safe_precisions

    @replayed
    def prepare(self, frame: Tensor) -> Tensor:
        self.camera.check_size(frame)
        with torch.autocast(frame.device.type, enabled=False):
            estimate = invert_with_lamps(self.camera, frame.float().contiguous(), [self.penalty]).estimates
        return self.network.prepare(estimate)

    def forward(self, prepared: Tensor) -> Tensor:
        return self.network(prepared)

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        return self.network.for_inference(dtype, compiled=compiled)

    def worth_compiling(self, pixels: int) -> bool:
        return self.network.worth_compiling(pixels)

    def speed_up_training(self, *, compiled: bool) -> None:
        self.network.speed_up_training(compiled=compiled)
