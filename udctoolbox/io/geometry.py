"""How a frame's pixels lie on the sensor."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from torch import Tensor

from udctoolbox.errors import InputError

Image = TypeVar("Image", np.ndarray, Tensor)
Window = tuple[int, int, int, int]
_EXIF = {2: (0, True), 3: (180, False), 4: (180, True), 5: (270, True), 6: (90, False), 7: (90, True), 8: (270, False)}


@dataclass(frozen=True)
class Geometry:
    """The steps from the sensor's whole frame to an image, in order: window, scale, mirror, turn."""

    turn: int = 0
    """Degrees clockwise: 0, 90, 180 or 270."""
    mirror: bool = False
    """Whether left and right were swapped."""
    window: Window | None = None
    """Left, top, width and height of the part that is shown, in the whole frame's pixels. ``None`` is all of it."""
    scale: float = 1.0
    """The image's pixels for each of the sensor's, along a side: 0.5 for 2x2 binning, 2 for a digital zoom."""

    def __post_init__(self) -> None:
        if self.turn not in (0, 90, 180, 270):
            raise InputError(f"A turn is 0, 90, 180 or 270 degrees clockwise, not {self.turn}.")
        if self.window is None:
            return
        object.__setattr__(self, "window", tuple(self.window))  # a list could not be hashed
        if len(self.window) != 4 or min(self.window[:2]) < 0 or min(self.window[2:]) < 1:
            raise InputError(f"A window is LEFT TOP WIDTH HEIGHT, within the frame and not empty; got {self.window}.")

    @classmethod
    def of_exif(cls, orientation: object) -> "Geometry":
        """That of an image that was turned upright as its EXIF orientation asks. Undefined values ask nothing."""
        return cls(*_EXIF.get(orientation, ()))  # type: ignore[call-overload]

    def exif(self) -> int:
        """The inverse of ``of_exif``."""
        return next((number for number, steps in _EXIF.items() if steps == (self.turn, self.mirror)), 1)

    def from_sensor(self, image: Image) -> Image:
        """Mirror and turn an array (H, W, ...), as a view, or a tensor (..., H, W)."""
        return _turned(_mirrored(image) if self.mirror else image, self.turn)

    def to_sensor(self, image: Image) -> Image:
        """The inverse of ``from_sensor``."""
        image = _turned(image, -self.turn)
        return _mirrored(image) if self.mirror else image

    def then(self, later: "Geometry") -> "Geometry":
        """This geometry, followed by another's mirror and turn."""
        turn = (later.turn + (-self.turn if later.mirror else self.turn)) % 360
        return replace(self, turn=turn, mirror=self.mirror != later.mirror)


def _mirrored(image: Image) -> Image:
    return image[:, ::-1] if isinstance(image, np.ndarray) else image.flip(-1)


def _turned(image: Image, degrees: int) -> Image:
    if not degrees:
        return image
    return np.rot90(image, -degrees // 90) if isinstance(image, np.ndarray) else image.rot90(-degrees // 90, (-2, -1))
