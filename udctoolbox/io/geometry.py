"""How a frame's pixels lie on the sensor."""

from dataclasses import dataclass

import numpy as np

from udctoolbox.errors import InputError

_EXIF = {2: (0, True), 3: (180, False), 4: (180, True), 5: (270, True), 6: (90, False), 7: (90, True), 8: (270, False)}


@dataclass(frozen=True)
class Geometry:
    """The steps from the sensor's whole frame to an image, in order: window, scale, mirror, turn."""

    turn: int = 0
    """Degrees clockwise: 0, 90, 180 or 270."""
    mirror: bool = False
    """Whether left and right were swapped."""
    window: tuple[int, int, int, int] | None = None
    """Left, top, width and height of the part that is shown, in the whole frame's pixels. ``None`` is all of it."""
    scale: float = 1.0
    """The image's pixels for each of the sensor's, along a side: 0.5 for 2x2 binning, 2 for a digital zoom."""

    def __post_init__(self) -> None:
        if self.turn not in (0, 90, 180, 270):
            raise InputError(f"A turn is 0, 90, 180 or 270 degrees clockwise, not {self.turn}.")
        if self.window is not None and (len(self.window) != 4 or min(self.window[:2]) < 0 or min(self.window[2:]) < 1):
            raise InputError(f"A window is LEFT TOP WIDTH HEIGHT, within the frame and not empty; got {self.window}.")

    @classmethod
    def of_exif(cls, orientation: object) -> "Geometry":
        """That of an image that was turned upright as its EXIF orientation asks. Undefined values ask nothing."""
        return cls(*_EXIF.get(orientation, ()))  # type: ignore[call-overload]

    def from_sensor(self, pixels: np.ndarray) -> np.ndarray:
        """A view of (H, W, ...) pixels in the sensor's orientation, mirrored and turned."""
        return np.rot90(pixels[:, ::-1] if self.mirror else pixels, -self.turn // 90)

    def to_sensor(self, pixels: np.ndarray) -> np.ndarray:
        """The inverse of ``from_sensor``."""
        pixels = np.rot90(pixels, self.turn // 90)
        return pixels[:, ::-1] if self.mirror else pixels
