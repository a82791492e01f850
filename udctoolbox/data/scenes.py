"""Procedural "dead leaves" scenes, whose statistics are close enough to photos' to train a restorer on."""

import cv2
import numpy as np
import torch
from torch import Tensor

from udctoolbox.io.colour import convert

_LEAVES_PER_MEGAPIXEL = 4300
_POWER = 1.3  # of the tail of the leaves' sizes


def dead_leaves(height: int, width: int, seed: int, space: str = "linear") -> Tensor:
    """A scene (3, H, W) of overlapping, textured ellipses with power-law sizes; a function of its arguments alone."""
    rng = np.random.default_rng(seed)
    scene: np.ndarray = _leaves(height, width, rng).astype(np.float32) / 255
    scene *= 1 + rng.uniform(0.05, 0.3) * _texture(height, width, rng)[..., None]
    scene = cv2.pow(scene.clip(0, 1), rng.uniform(1.6, 2.3))
    scene = cv2.GaussianBlur(scene, (7, 7), rng.uniform(0.5, 0.9))  # no lens draws a perfect edge
    scene = (scene * rng.uniform(0.45, 0.95) + rng.uniform(0.01, 0.03)).astype(np.float32)
    return convert(torch.from_numpy(scene).permute(2, 0, 1), "linear", space)


def _leaves(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    count = max(200, round(_LEAVES_PER_MEGAPIXEL * height * width / 1e6))
    smallest, largest = rng.uniform(2, 6) ** -_POWER, rng.uniform(80, 400) ** -_POWER
    radii = rng.uniform(largest, smallest, count) ** (-1 / _POWER)
    radii[: count // 45] = rng.uniform(100, 400, count // 45)  # the background
    tint = 0.6 + 0.6 * rng.random(3)
    colours = 255 * (rng.random((count, 1)) * tint + rng.normal(0, 0.09, (count, 3))).clip(0, 1)
    centres = rng.integers((width, height), size=(count, 2))
    axes = np.stack([radii, np.maximum(1, radii * rng.uniform(0.08, 1, count))], 1).astype(int)
    angles = rng.uniform(0, 180, count)
    canvas = np.tile(np.full((width, 3), colours[0], np.uint8), (height, 1, 1))
    for centre, axis, angle, colour in zip(*(a.tolist() for a in (centres, axes, angles, colours)), strict=True):
        cv2.ellipse(canvas, centre, axis, angle, 0, 360, colour, -1, cv2.LINE_AA)
    return canvas


def _texture(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Noise of unit deviation whose spectrum falls as a power of the frequency."""
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)) + 1e-3
    white = torch.from_numpy(rng.standard_normal((height, width), np.float32))
    texture = torch.fft.irfft2(torch.fft.rfft2(white) / frequency ** rng.uniform(0.9, 1.5), (height, width)).numpy()
    return (texture - texture.mean()) / max(texture.std(), 1e-6)
