"""What restorers that invert a camera share."""

from dataclasses import replace
from typing import Any

from udctoolbox.camera.model import Camera
from udctoolbox.restorers.base import Restorer


class CameraRestorer(Restorer):
    """A restorer that holds a calibrated camera, and prepares whole frames of that camera. See ``Camera.view``."""

    example = dict(camera=dict(type="Camera", **Camera.example))

    def __init__(self, camera: Any) -> None:
        super().__init__()
        self.camera = self.arguments["camera"] = Camera.of(camera)
        self.channels, self.frame_size = self.camera.optics.channels, self.camera.frame_size
        self.info = replace(self.camera.info, description="")
