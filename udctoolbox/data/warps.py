"""The map from a degraded frame's pixels to the clean frame's, and resampling along it."""

from dataclasses import dataclass, field

import cv2
import numpy as np

Size = tuple[int, int]
"""Height and width."""

_BAND_PX = 1 << 20  # pixels resampled at a time, which bounds the maps' memory


def radius(size: Size) -> float:
    """Half a frame's diagonal, in pixels."""
    return float(np.hypot(*size)) / 2


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    """By area averaging when reducing, and bilinearly when enlarging. A single channel is kept."""
    method = cv2.INTER_AREA if size[0] <= image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method).reshape(*size, *image.shape[2:])


def positions(frame: Size, grid: Size) -> tuple[np.ndarray, np.ndarray]:
    """The x (1, W) and y (H, 1) of the cells of a grid that covers a frame, from its centre, in units of its radius."""
    y, x = (((np.arange(n) + 0.5) / n - 0.5) * side / radius(frame) for n, side in zip(grid, frame, strict=True))
    return x[None].astype(np.float32), y[:, None].astype(np.float32)


@dataclass(frozen=True)
class Warp:
    """Where each point p of the degraded frame lies in the clean one: H (p + flow)(1 + k1 r² + k2 r⁴).

    Points are ``positions`` in their own frame, so one warp serves every resolution of both.
    """

    degraded: Size
    clean: Size
    terms: np.ndarray = field(default_factory=lambda: np.array([1.0, 0, 0, 0, 1, 0, 0, 0, 0, 0]))
    """The homography H by rows, without its final 1, and then k1 and k2."""
    flow: np.ndarray | None = None
    """(h, w, 2) of x and y on any grid."""

    def __call__(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The homography and the lens distortion, without the flow."""
        a, b, c, d, e, f, g, h, k1, k2 = self.terms.tolist()
        square = x * x + y * y
        lens = 1 + square * (k1 + k2 * square)
        x, y = x * lens, y * lens
        depth = np.maximum(g * x + h * y + 1, 1e-3)
        return (a * x + b * y + c) / depth, (d * x + e * y + f) / depth

    @property
    def jacobian(self) -> np.ndarray:
        """The derivative (2, 2) at the centre."""
        rows = self.terms[:6].reshape(2, 3)
        return rows[:, :2] - np.outer(rows[:, 2], self.terms[6:8])

    @property
    def scale(self) -> float:
        """Clean pixels for each degraded one along a line, at the centre."""
        return float(np.sqrt(abs(np.linalg.det(self.jacobian)))) * radius(self.clean) / radius(self.degraded)

    def resample(self, clean: np.ndarray, grid: Size, method: int, kept: "Warp | None" = None) -> np.ndarray:
        """An image of the clean frame, at any resolution, on a grid over the degraded one. Its edges are mirrored.

        ``kept`` is a warp of a pixel or so that is left between the degraded frame and the result.
        """
        result = np.empty((*grid, *clean.shape[2:]), clean.dtype)
        columns, rows = positions(self.degraded, grid)
        flow = None if self.flow is None else resized(self.flow, grid)
        per_unit = [radius(self.clean) * n / side for n, side in zip(clean.shape, self.clean, strict=False)]
        for top in range(0, grid[0], step := max(1, _BAND_PX // grid[1])):
            band = slice(top, top + step)
            x, y = columns, rows[band]
            if kept:  # its inverse, to first order
                to_x, to_y = kept(x, y)
                x, y = 2 * x - to_x, 2 * y - to_y
            x, y = self(x, y) if flow is None else self(x + flow[band, :, 0], y + flow[band, :, 1])
            x, y = x * per_unit[1] + (clean.shape[1] - 1) / 2, y * per_unit[0] + (clean.shape[0] - 1) / 2
            np.clip(x, -clean.shape[1], 2 * clean.shape[1], out=x)  # mirroring takes a step for each repeat
            np.clip(y, -clean.shape[0], 2 * clean.shape[0], out=y)
            result[band] = cv2.remap(clean, x, y, method, borderMode=cv2.BORDER_REFLECT).reshape(result[band].shape)
        return result

    def inside(self, grid: Size, margin_px: float = 0) -> np.ndarray:
        """Which cells of a grid over the degraded frame have their centre this far within the clean frame."""
        x, y = positions(self.degraded, grid)
        flow = np.zeros(2) if self.flow is None else resized(self.flow, grid).transpose(2, 0, 1)
        x, y = self(x + flow[0].astype(np.float32), y + flow[1].astype(np.float32))
        half_height, half_width = ((side / 2 - margin_px) / radius(self.clean) for side in self.clean)
        return np.asarray((abs(x) <= half_width) & (abs(y) <= half_height))
