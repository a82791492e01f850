"""Pairs reduced to cells, and the light that their clean images do not show."""

from dataclasses import dataclass, fields, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera import tone
from udctoolbox.camera.optics import FittedOptics, Haze, clipping
from udctoolbox.layers.grids import field, mix, shrink, size_of, window

TONE_STEP = 0.05
_HIDING = (0.9, 0.98)
"""Over this range of stored values a clean pixel comes to hide light. Resizing takes small lamps below white."""


def hiding(clean: Tensor, peak: float) -> Tensor:
    """How surely each value of a clean image is clipped, from 0 to 1."""
    return ((clean / peak - _HIDING[0]) / (_HIDING[1] - _HIDING[0])).clamp_(0, 1)


@dataclass
class Unseen:
    """The light that clean images do not show, as logarithms on coarse grids (N, C, rows, columns)."""

    hidden: Tensor
    """What a clipped pixel holds beyond white."""
    outside: Tensor
    """Knots of a gain on the surroundings that the camera assumes."""

    def __getitem__(self, pairs: slice) -> "Unseen":
        return Unseen(self.hidden[pairs], self.outside[pairs])

    def to(self, device: torch.device) -> "Unseen":
        return Unseen(self.hidden.to(device), self.outside.to(device))

    def add_to(self, light: Tensor, clipped: Tensor | None, surround: Tensor) -> Tensor:
        """The whole scene with its margin, on pixels or on cells. ``surround`` is the camera's gain on that grid."""
        (height, width), whole = size_of(light), size_of(surround)
        margin = (whole[0] - height) // 2
        beyond = F.pad(light.new_zeros(height, width), (margin,) * 4, value=1)
        scene = window(light, -margin, -margin, *whole) * (surround * (beyond * field(self.outside, whole)).exp())
        if clipped is None:
            return scene
        return scene + F.pad(clipped * field(self.hidden, (height, width)).exp(), (margin,) * 4)

    def scene(self, optics: FittedOptics, clean: Tensor) -> Tensor:
        """Clean images (N, C, H, W) with their margin and true highlights, as ``optics.predict`` takes them."""
        return optics.from_light(
            self.to(clean.device).add_to(optics.to_light(clean), hiding(clean, optics.peak), optics.fading())
        )


@dataclass
class Cells:
    """Means (N, C, rows, columns) of pairs over cells of ``side`` pixels, in linear light."""

    side: int
    scene: Tensor
    clipped: Tensor
    """The share of the clean pixels that hide light."""
    sharp: Tensor
    """The scene through the core, with the surroundings taken as its plain mirror image."""
    degraded: Tensor
    valid: Tensor
    """The share of the pixels that count."""
    saturated: Tensor
    """The share of the degraded pixels that are clipped. Such a cell gives only a lower bound."""
    retoned: Tensor
    """(N, 2 C, rows, columns): the scene with the tone curve's gamma, and with its shoulder, ``TONE_STEP`` higher."""

    @classmethod
    def of(cls, optics: FittedOptics, degraded: Tensor, clean: Tensor, valid: Tensor) -> "Cells":
        """One pair (1, C, H, W) and its mask (H, W), on the camera's own cells and on the CPU."""
        cell, light, retoned = optics.cell, optics.to_light(clean), []
        if optics.tone:
            curves = torch.tensor(optics.tone) + TONE_STEP * torch.eye(2)
            retoned = [shrink(tone.to_light(clean, curve), cell) for curve in curves.tolist()]
        scene, radius = shrink(light, cell), optics.overlap
        mirrored = window(light, -radius, -radius, *(n + 2 * radius for n in size_of(light)))
        images = (
            scene,
            shrink(hiding(clean, optics.peak), cell),
            shrink(optics.blur(mirrored), cell),
            shrink(optics.to_light(degraded), cell),
            shrink(valid[None, None].float(), cell),
            shrink(clipping(degraded / optics.peak).ceil_(), cell),
            torch.cat(retoned or [scene[:, :0]], 1),
        )
        return cls(cell, *(image.cpu() for image in images))

    @classmethod
    def join(cls, parts: list["Cells"]) -> "Cells":
        return cls(parts[0].side, *map(torch.cat, zip(*(part._images() for part in parts), strict=True)))

    def _images(self) -> list[Tensor]:
        return [getattr(self, entry.name) for entry in fields(self)[1:]]

    def coarser(self, factor: int) -> "Cells":
        images = self._images()
        merged = [shrink(image, factor) for image in images if image.numel()]
        return Cells(self.side * factor, *merged, *[merged[0][:, :0]] * (len(images) - len(merged)))

    def lit_by(self, optics: FittedOptics, haze: Haze, source: Tensor) -> "Cells":
        """These cells with ``source``, which has a margin and highlights, as their scene."""
        added = haze.cells((haze.spectrum(source) - haze.spectrum(self.scene)) * haze.core(optics))
        return replace(self, scene=source, sharp=self.sharp + added)

    def predict(self, optics: FittedOptics) -> Tensor:
        """The degraded cells before each pair's gain. The cells must be the camera's own."""
        light = mix(optics.core_mix, self.sharp) + optics.haze()(self.scene)
        return optics.cell_gain() * light + optics.cell_black_level()
