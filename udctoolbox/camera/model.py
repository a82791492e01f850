"""The camera: one object that simulates frames and inverts them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.camera.inverse import invert
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.camera.view import View
from udctoolbox.degradations.compression import FACTORS, JPEG
from udctoolbox.errors import InputError
from udctoolbox.generators.cascade import Cascade
from udctoolbox.io.frame import Compression
from udctoolbox.io.geometry import Geometry
from udctoolbox.registry import GENERATORS


@GENERATORS.register_module()
class Camera(Cascade):
    """A physical model of one under-display camera, with the stages ``optics`` and ``noise``.

    It is defined in the sensor's coordinates. Calling it simulates a capture, by a camera that differs from this one
    as much as real captures do. ``invert`` estimates the scene behind a capture. A camera that saves JPEG files has a
    third stage, ``compression``.
    """

    frame_size: tuple[int, int]
    example = dict(
        stages=dict(optics=dict(type="FittedOptics", **FittedOptics.example), noise=dict(type="FittedNoise"))
    )

    def __init__(self, *, stages: Mapping[str, Any]) -> None:
        super().__init__(stages=stages)
        kinds = [type(stage) for stage in self.stages.values()]
        if kinds not in ([FittedOptics, FittedNoise], [FittedOptics, FittedNoise, JPEG]):
            raise InputError("A camera has the stages FittedOptics and FittedNoise. `udctool calibrate` makes one.")
        self.frame_size = self.optics.frame_size

    @classmethod
    def of(cls, generator: Any) -> "Camera":
        """The camera that a generator or its config stands for. Any other generator is refused."""
        built = GENERATORS.build(generator)
        if isinstance(built, cls):
            return built
        camera = cls(stages=dict(getattr(built, "stages", {})))
        camera.info = built.info
        return camera

    @property
    def optics(self) -> FittedOptics:
        return next(stage for stage in self.stages.values() if isinstance(stage, FittedOptics))

    @property
    def sensor(self) -> FittedNoise:
        return next(stage for stage in self.stages.values() if isinstance(stage, FittedNoise))

    def compressing(self, compression: Compression | None) -> "Camera":
        """This camera with its simulated frames compressed like that, or not at all. It shares the other stages."""
        stages = {name: stage for name, stage in self.stages.items() if not isinstance(stage, JPEG)}
        if compression:
            tables = [list(compression.luma), list(compression.chroma)]
            names = [name for name, factors in FACTORS.items() if factors == compression.subsampling]
            stages["compression"] = JPEG(tables=tables, subsampling=names or "4:2:0")
        camera = Camera(stages=stages).train(self.training)
        camera.info = self.info
        return camera

    def view(self, geometry: Geometry) -> View:
        """This camera for turned, binned or cropped frames. What a geometry needs is computed once, on first use."""
        return View(self, geometry)

    def check_size(self, frame: Tensor) -> None:
        """Refuse frames (..., H, W) that are not of the camera's size."""
        (height, width), (rows, columns) = frame.shape[-2:], self.frame_size
        if (height, width) != (rows, columns):
            raise InputError(
                f"The frame is {width}x{height}, but the model's camera was calibrated at {columns}x{rows}. Training "
                "needs whole frames of that size; `udctool restore` also takes turned, binned and cropped ones."
            )

    def invert(self, frame: Tensor, penalties: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Wiener estimates of the clean frame, one for each penalty and stacked as channels, and the dehazed frame."""
        self.check_size(frame)
        with torch.autocast(frame.device.type, enabled=False):
            return invert(self.optics, self.sensor, frame.float().contiguous(), penalties)


def camera_in(model: nn.Module) -> Camera | None:
    """The camera that a restorer holds, at any depth, if it holds one."""
    return next((part for part in model.modules() if isinstance(part, Camera)), None)
