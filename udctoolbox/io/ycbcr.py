"""Between the planes that video codecs store and RGB pixels (ITU-T H.273).

FFmpeg's own conversion is biased by up to a level, which the inverse of a dim camera would multiply by ten.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

RGB, BT709 = 0, 1
_BT601 = (0.299, 0.114)
_WEIGHTS = {BT709: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_WEIGHTS |= dict.fromkeys((2, 5, 6), _BT601)  # 2 is "unspecified", which FFmpeg and OpenCV write and read as BT.601
"""The shares of red and of blue in luma, for each number of a matrix."""
MATRICES = {RGB, *_WEIGHTS}


@dataclass(frozen=True)
class Planes:
    """How a picture is stored: as Y, Cb and Cr or, with the matrix ``RGB``, as G, B and R."""

    matrix: int = RGB
    full_range: bool = True
    bits: int = 8
    subsampling: tuple[int, int] = (1, 1)
    """Pixels for each chroma sample, down and across: (2, 2) is 4:2:0."""

    @property
    def dtype(self) -> type[np.unsignedinteger]:
        return np.uint8 if self.bits == 8 else np.uint16

    @property
    def pixel_format(self) -> str:
        """FFmpeg's name."""
        layout = {(2, 2): "yuv420p", (1, 2): "yuv422p", (1, 1): "yuv444p"}[self.subsampling]
        return ("gbrp" if self.matrix == RGB else layout) + (f"{self.bits}le" if self.bits > 8 else "")

    def to_rgb(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """(H, W, 3) of uint16, so that nothing is rounded a second time, or of uint8 if the planes are just that."""
        if self == Planes():
            return cv2.merge([planes[2], planes[0], planes[1]])
        (height, width), (down, across), shift = planes[0].shape, self.subsampling, 16 - self.bits
        wide = [np.left_shift(plane, shift, dtype=np.uint16) for plane in planes]
        if across > 1:
            wide[1:] = (cv2.resize(p, None, None, across, down, cv2.INTER_CUBIC)[:height, :width] for p in wide[1:])
        matrix = np.linalg.inv(self._from_rgb())[:3] * 65535
        matrix[:, :3] /= 1 << shift
        return cv2.transform(cv2.merge(wide), matrix)

    def from_rgb(self, pixels: np.ndarray) -> list[np.ndarray]:
        """The inverse of ``to_rgb``. The sides must be multiples of the subsampling."""
        (down, across), shift, matrix = self.subsampling, 16 - self.bits, self._from_rgb()[:3]
        matrix[:, :3] /= 65535
        matrix[:, 3] += 0.5 - 0.5 / (1 << shift)  # so that the shift rounds
        pixels = pixels if pixels.dtype == np.uint16 else np.multiply(pixels, 257, dtype=np.uint16)
        wide = list(cv2.split(cv2.transform(pixels, matrix * (1 << shift))))
        if across > 1:
            wide[1:] = (cv2.resize(plane, None, None, 1 / across, 1 / down, cv2.INTER_AREA) for plane in wide[1:])
        return [np.right_shift(plane, shift).astype(self.dtype, copy=False) for plane in wide]

    def _from_rgb(self) -> np.ndarray:
        """The affine map (4, 4) from RGB between 0 and 1 to stored levels."""
        unit, top = 1 << (self.bits - 8), (1 << self.bits) - 1
        black, white, chroma = (0, top, top) if self.full_range else (16 * unit, 219 * unit, 224 * unit)
        red, green, blue = np.eye(3)
        if self.matrix == RGB:
            rows = [[*white * colour, black] for colour in (green, blue, red)]
        else:
            of_red, of_blue = _WEIGHTS[self.matrix]
            luma = np.array([of_red, 1 - of_red - of_blue, of_blue])
            differences = (blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)
            rows = [[*white * luma, black], *([*chroma * difference, 128 * unit] for difference in differences)]
        return np.array([*rows, [0, 0, 0, 1]])
