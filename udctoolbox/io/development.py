"""From a RAW frame's linear camera RGB to a picture."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from udctoolbox.io.colour import linear_to_srgb
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.tags import SRGB, Tags

_OPCODE_LIST_2, _GAIN_MAP = 51009, 9
_BAND = 64
"""Rows that are developed at once, so that they stay in the processor's cache."""


def develop(frame: Frame) -> Frame:
    """16-bit sRGB, by the lens shading, the white balance as shot, the camera's matrix and the sRGB curve."""
    assert frame.raw is not None
    camera, pixels = frame.on_sensor().pixels, np.empty(frame.pixels.shape, np.uint16)
    neutral, matrix = np.array(frame.raw.neutral, np.float32), frame.raw.to_srgb.T.astype(np.float32)
    curve = (65535 * linear_to_srgb(torch.linspace(0, 1, 65536))).round().numpy().astype(np.uint16)
    shading, developed = list(_gain_maps(frame, camera.shape)), frame.geometry.to_sensor(pixels)
    for top in range(0, len(camera), _BAND):
        rows = slice(top, top + _BAND)
        light = camera[rows].astype(np.float32)
        for colour, down, across in shading:
            light[..., colour] *= np.exp(down[rows] @ across)
        if light.shape[2] == 3:
            light = (light / neutral).clip(max=65535) @ matrix + 0.5  # clipping first keeps highlights white
        developed[rows] = curve[light.clip(0, 65535).astype(np.uint16)]
    return replace(frame, pixels=pixels, encoding=Encoding(curve="srgb", bits=16), tags=Tags(colour=SRGB), raw=None)


def _gain_maps(frame: Frame, shape: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Phones store their lens shading as a GainMap opcode for each place in the Bayer pattern (DNG 1.3, chapter 7).

    Each comes as its colour, and two matrices whose product is the logarithm of the gain at every pixel.
    """
    assert frame.raw is not None
    tag, pattern = frame.raw.dng_tags.get(_OPCODE_LIST_2), frame.encoding.bayer
    opcodes, start = tag[3] if tag and pattern else b"", 4
    while pattern and isinstance(opcodes, bytes) and start + 16 <= len(opcodes):
        kind, _, _, length = struct.unpack_from(">4I", opcodes, start)
        body, start = opcodes[start + 16 : start + 16 + length], start + 16 + length
        if kind != _GAIN_MAP or len(body) < 80:
            continue
        top, left, *_, pitch, _, rows, columns = struct.unpack_from(">10I", body)
        if len(body) != 76 + 4 * rows * columns:
            continue
        spacing, origin = np.frombuffer(body, ">f8", 4, 40).reshape(2, 2)
        gains = np.log(np.frombuffer(body, ">f4", offset=76).reshape(rows, columns).clip(min=1e-3))
        down, across = map(_interpolation, shape[:2], (rows, columns), origin, spacing)
        for letter in pattern[2 * (top % 2) + left % 2] if pitch == 2 else "RGGB":
            yield "RGB".index(letter), down, gains @ across.T / pattern.count(letter)


def _interpolation(pixels: int, points: int, origin: float, spacing: float) -> np.ndarray:
    """(pixels, points): the weights of linear interpolation. ``origin`` and ``spacing`` are shares of the side."""
    position = (((np.arange(pixels) + 0.5) / pixels - origin) / max(spacing, 1e-9)).clip(0, points - 1)
    return (1 - np.abs(position[:, None] - np.arange(points))).clip(min=0).astype(np.float32)
