"""A camera's turned, binned, scaled and cropped frames.

Such a frame is put back where it lay on the sensor, at the sensor's resolution, and the rest of the sensor is filled in
with what it probably recorded. Any restorer of the camera then runs as it was trained. Resampling the camera instead
scored 3 to 5 dB less on UDC 2020, because a network is tied to the scale of its PSF and noise.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.deblocking import defect_excess, denoise_enlarged
from udctoolbox.camera.outpainting import outpaint
from udctoolbox.errors import InputError
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.layers.grids import Size, size_of

if TYPE_CHECKING:
    from udctoolbox.camera.model import Camera


class View:
    """A camera as its frames (N, C, H, W) of one geometry show it. ``Camera.view`` makes one."""

    def __init__(self, camera: "Camera", geometry: Geometry) -> None:
        self.camera, self.geometry = camera, geometry
        self.window = window_within(camera.frame_size, geometry.window)

    def __call__(self, clean: Tensor) -> Tensor:
        """Simulate a capture of a scene that fills the whole sensor."""
        return self.cut(self.camera(clean))

    def cut(self, whole: Tensor) -> Tensor:
        """The frames that show these whole ones."""
        part = self._part(whole)
        height, width = (max(1, round(side * self.geometry.scale)) for side in size_of(part))
        return self.geometry.from_sensor(resize(part, (height, width)))

    def complete(self, frames: Tensor) -> Tensor:
        """The whole frames that the sensor probably recorded."""
        frames, (left, top, width, height) = self.geometry.to_sensor(frames), self.window
        with torch.autocast(frames.device.type, enabled=False):
            part = resize(frames.float(), (height, width))
            if frames.shape[3] < width:
                excess = defect_excess(self.camera.optics, part, top, left)
                smeared = resize(resize(excess, size_of(frames)), (height, width))
                part = denoise_enlarged(self.camera, part - smeared, frames.shape[3] / width) + excess
            return part if size_of(part) == self.camera.frame_size else outpaint(self.camera.optics, part, self.window)

    def apply(self, restore: Callable[[Tensor, Window], Tensor], frames: Tensor) -> Tensor:
        """Restore frames with a function that takes whole ones and a window, and returns that part of its result."""
        whole, frames = self.complete(frames), self.geometry.to_sensor(frames)
        restored, size = restore(whole, self.window), size_of(frames)
        if size[1] > restored.shape[3]:  # detail that is finer than the calibration's pixels is kept as it is
            return self.geometry.from_sensor(frames + resize(restored - self._part(whole), size))
        return self.geometry.from_sensor(resize(restored, size))

    def _part(self, whole: Tensor) -> Tensor:
        left, top, width, height = self.window
        return whole[..., top : top + height, left : left + width]


def window_within(frame_size: Size, window: Window | None) -> Window:
    """The window, checked, or by default all of the frame."""
    left, top, width, height = window or (0, 0, frame_size[1], frame_size[0])
    if top + height > frame_size[0] or left + width > frame_size[1]:
        raise InputError(
            f"The window {left} {top} {width} {height} reaches beyond the calibrated {frame_size[1]}x{frame_size[0]} "
            "frame. Give LEFT TOP WIDTH HEIGHT in that frame's pixels, as the sensor recorded it, before any turn."
        )
    return left, top, width, height


def resize(frames: Tensor, size: Size) -> Tensor:
    """Bin by a whole factor, and otherwise interpolate."""
    if size == size_of(frames):
        return frames
    if frames.shape[2] % size[0] == frames.shape[3] % size[1] == 0:
        return F.adaptive_avg_pool2d(frames, size)
    return F.interpolate(frames, size, mode="bicubic", antialias=size[1] < frames.shape[3])
