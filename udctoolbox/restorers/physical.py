"""What restorers that invert a camera share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.camera.inverse import deblur, dehaze
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.io.colour import convert
from udctoolbox.layers.grids import shrink, size_of
from udctoolbox.registry import GENERATORS
from udctoolbox.restorers.base import Restorer


class CameraRestorer(Restorer):
    """A restorer that holds a calibrated camera, and works on frames of that camera's size alone."""

    example = dict(
        camera=dict(
            type="Cascade",
            stages=dict(optics=dict(type="FittedOptics", **FittedOptics.example), noise=dict(type="FittedNoise")),
        )
    )

    def __init__(self, camera: Any) -> None:
        super().__init__()
        self.camera: Generator = GENERATORS.build(camera)
        self.arguments["camera"] = self.camera
        stages = getattr(self.camera, "stages", nn.ModuleDict())
        if [type(stage) for stage in stages.values()] != [FittedOptics, FittedNoise]:
            raise InputError(f"{type(self).__name__} needs a camera that `udctool calibrate` made.")
        self.channels, self.frame_size = self.optics.channels, self.optics.frame_size
        self.info = replace(self.camera.info, description="")

    @property
    def optics(self) -> FittedOptics:
        return next(stage for stage in self.camera.modules() if isinstance(stage, FittedOptics))

    @property
    def sensor(self) -> FittedNoise:
        return next(stage for stage in self.camera.modules() if isinstance(stage, FittedNoise))

    def invert(self, frame: Tensor, penalties: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Wiener estimates of the clean frame, one for each penalty and stacked as channels, and the dehazed frame."""
        self._check_size(frame)
        optics = self.optics
        with torch.autocast(frame.device.type, enabled=False):
            frame = frame.float().contiguous()
            sharp = dehaze(optics, convert(frame, optics.space, "linear"))
            estimates = deblur(optics, sharp, self._noise(frame), penalties)
            sharp = sharp / optics.core[0].sum((1, 2), keepdim=True).clamp(min=0.02 * optics.core[0].abs().sum() / 3)
            return self._finish(estimates), self._finish(sharp)

    def _finish(self, light: Tensor) -> Tensor:
        if self.optics.space != "linear":  # the sRGB curve is steep below zero
            light = convert(light.clamp(min=-0.01), "linear", self.optics.space)
        return self.optics.displace(light, -1)

    def _noise(self, frame: Tensor) -> Tensor:
        """The mean variance (N, C) of each frame's noise, in the units of the dehazed frame."""
        optics, level = self.optics, shrink(frame, 16)
        rounding = 1 / (12 * self.sensor.levels**2) if self.sensor.levels else 1e-10
        deviation = (self.sensor.variance(level) * self.sensor.misfit + rounding).sqrt()
        spread = convert(level + deviation, optics.space, "linear") - convert(level, optics.space, "linear")
        return spread.square().mean((2, 3)) / optics.cell_gain().mean((2, 3)).square()

    def _check_size(self, frame: Tensor) -> None:
        (height, width), (rows, columns) = size_of(frame), self.optics.frame_size
        if (height, width) == (rows, columns):
            return
        if (width, height) == (rows, columns):
            remedy = "Turn it back to how the sensor recorded it (an EXIF orientation tag turns it too)."
        else:
            remedy = "Use the whole frame, neither cropped nor resized, or run `udctool adapt` on pairs of this size."
        raise InputError(
            f"The frame is {width}x{height}, but the model's camera was calibrated at {columns}x{rows}, and its blur, "
            f"haze and shading depend on the position in the frame. {remedy}"
        )
