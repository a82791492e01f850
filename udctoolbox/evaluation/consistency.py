"""How well a result, put back through a calibrated camera, explains its capture."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udctoolbox.camera.model import camera_in
from udctoolbox.camera.view import resize
from udctoolbox.core.caches import digest, weights_hash
from udctoolbox.core.component import Model
from udctoolbox.core.devices import placed
from udctoolbox.data.pairs import Pair
from udctoolbox.errors import InputError
from udctoolbox.evaluation.entries import Capture, entry_name
from udctoolbox.io.colour import convert
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import to_tensor
from udctoolbox.layers.grids import size_of
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.zoo.loading import ModelLike, load


class Consistency:
    """The PSNR between a capture and what the camera's optics, without noise or jitter, make of a result."""

    def __init__(self, source: ModelLike, capture: Capture, device: torch.device) -> None:
        model: Model = load(source)
        if (camera := camera_in(model)) is None:
            raise InputError(f"{entry_name(source)} holds no calibrated camera. `udctool calibrate` makes one.")
        if capture.geometry.window:
            raise InputError("--camera needs whole frames, since light from outside a --window is unknown.")
        self.optics, self.info, self.capture = placed(camera.optics, device), model.info, capture
        self.fingerprint = digest(self.optics.config(), weights_hash(camera.optics))[:16]
        """The same for a camera's own file and for every model that holds it."""

    @torch.no_grad()
    def __call__(self, pair: Pair, images: Sequence[Tensor], degraded: np.ndarray) -> list[float]:
        """The scores of results (C, H, W), which are on the camera's device."""
        if pair.encoding != self.info.encoding:
            raise InputError(f"The camera is of {self.info.encoding} images, but these are {pair.encoding}.")
        optics, geometry, own = self.optics, self.capture.geometry, self.info.input_space
        if geometry == Geometry() and optics.frame_size == degraded.shape[1::-1] != degraded.shape[:2]:
            geometry = pair.degraded.header().geometry
            to_sensor = geometry.from_sensor  # the camera was calibrated on frames that had been turned upright
        else:
            to_sensor = geometry.to_sensor

        def on_sensor(image: Tensor) -> Tensor:
            return convert(to_sensor(image[None]), self.capture.input_space or pair.space() or own, own)

        seen = on_sensor(to_tensor(degraded, images[0].device))
        (height, width), (rows, columns) = size_of(seen), optics.frame_size
        if seen.shape[1] != optics.channels or abs(height * columns - width * rows) >= max(
            height, width, rows, columns
        ):
            raise InputError(
                f"{pair.degraded.label} is {width}x{height} with {seen.shape[1]} channels, but the camera's frames are "
                f"{columns}x{rows} with {optics.channels}. Name its own camera, or give --turn."
            )
        frames = (optics.predict(resize(on_sensor(image), optics.frame_size)).clamp(0, optics.peak) for image in images)
        return [PSNR()(resize(frame, (height, width)) / optics.peak, seen / optics.peak).item() for frame in frames]
