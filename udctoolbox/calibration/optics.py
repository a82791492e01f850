"""Fitting the whole light path, by turns between the core and everything that is computed on cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.calibration.cells import Cells, Unseen, hiding
from udctoolbox.calibration.core import fit_core
from udctoolbox.calibration.haze import LEAST_LAMPS, Effort, HazeFit
from udctoolbox.calibration.patterns import fit_patterns
from udctoolbox.camera import tone
from udctoolbox.camera.optics import CLIPPED, FittedOptics, clipping
from udctoolbox.layers.grids import Size, field, mix, power_of_two, shrink, size_of

_MOST_TILES, _MOST_RADIUS, _MOST_STEPS = 200, 32, 130
_LOST_ENERGY = 0.01
"""The share of the core's square norm that may be left to the haze. P-OLED's first orders hold 0.02 of it."""
_TURNS = (
    (12_000, Effort(search=150)),
    (40_000, Effort(search=60, refine=80, rate=0.005)),
    (150_000, Effort(refine=60)),
)
"""For each turn of the haze's fit: how many cells all pairs together may have, and its steps."""
_JOINT_TURN = (120_000, Effort(pairs=70, search=50, refine=50))
"""The same for the last turn, which takes in the pairs that the others left out."""


@dataclass
class Capture:
    """A pair (1, C, H, W), and the mask (H, W) of its pixels that count."""

    degraded: Tensor
    clean: Tensor
    valid: Tensor


def _new_optics(shape: Sequence[int], radius: int, **options: Any) -> FittedOptics:
    """Optics with as much freedom as frames (C, H, W) can pin down."""
    size = shape[1:]
    degree, cell = min(3, min(size) // 192), max(2, power_of_two(max(size)) // 512)
    most = min(_MOST_RADIUS, power_of_two(min(size)) // 8)
    radius = min(max(radius, 2 * cell), most)
    options |= dict(radius=radius, overlap=min(4 * radius, most), degree=degree, cell=cell, fades_core=True)
    return FittedOptics(frame_size=size, channels=shape[0], **options)


def _needed_radius(core: Tensor) -> int:
    """The least power of two whose half holds nearly all of a kernel's energy. Taps beyond it would hold noise."""
    energy, middle, radius = core.square().sum(0), core.shape[-1] // 2, 4
    while radius < middle:
        inner = slice(middle - radius // 2, middle + radius // 2 + 1)
        if energy[inner, inner].sum() > (1 - _LOST_ENERGY) * energy.sum():
            break
        radius *= 2
    return radius


class OpticsFit:
    """Fits ``optics``. Only the core is fitted on the pairs' device: the rest repeats exactly only on a CPU."""

    def __init__(self, captures: Sequence[Capture], space: str, peak: float, gamma: float = tone.SRGB[0]) -> None:
        self.captures, self.device, shape = captures, captures[0].clean.device, captures[0].clean.shape[1:]
        options = dict(space=space, peak=peak, tone=(gamma, 0.0) if space == "srgb" else None)
        self.optics = optics = _new_optics(shape, _MOST_RADIUS, **options)
        means, contrasts = [], []
        for capture in captures:
            light, scene = optics.to_light(capture.degraded), optics.to_light(capture.clean)
            means.append(torch.cat([light.mean((2, 3)), scene.mean((2, 3))]).clamp(min=1e-4).cpu())
            contrasts += [scene.clamp(max=1).diff(dim=dim).square().mean().cpu() for dim in (-2, -1)]
        seen, shown = torch.stack(means, 1)
        overall = (seen / shown).log().mean(0).exp()
        self.level, gains = seen.mean(0), seen / shown / overall
        self._fit_core(gains[:, :, None, None], None)
        core = optics.core
        self.optics = optics = _new_optics(shape, _needed_radius(core[0]), **options)
        optics.core = F.pad(core, (optics.radius - core.shape[-1] // 2,) * 4)
        optics.scene_contrast = torch.stack(contrasts).mean().clamp(min=1e-6)
        clipped = torch.stack([hiding(one.clean, peak).mean().cpu() for one in captures])
        haze = (overall - optics.core[0].sum((1, 2))).maximum(0.05 * overall)
        self.haze = HazeFit(optics, self.level, haze, lamps=bool(clipped.mean() > LEAST_LAMPS))
        self.haze.add_pairs(gains, clipped)

    def gamma(self) -> float:
        """The tone curve's gamma after the first turn alone. Blur and haze show it, since they add light."""
        self._fit_haze(self._cells(self.captures), *_TURNS[0])
        return (self.optics.tone or tone.LINEAR)[0]

    def _fit_haze(self, fine: Cells, most: int, effort: Effort) -> None:
        factor = self._factor(len(self.captures), most)
        used = fine.valid.numel() // factor**2  # work that the cells leave over goes into more steps
        effort = replace(effort, refine=max(effort.refine, min(_MOST_STEPS, effort.refine * most // used)))
        self.haze.run(fine.coarser(factor), shrink(self.haze.lit(fine).predict(self.optics), factor), effort)

    def run(self) -> None:
        """Take turns between the haze and the core."""
        optics, haze = self.optics, self.haze
        fine = self._cells(self.captures)
        for turn, (most, effort) in enumerate(_TURNS):
            if turn:
                self._fit_core(haze.apply()[0], haze.lit(fine).scene)
                fine = self._cells(self.captures)
            self._fit_haze(fine, most, effort)
            if optics.tone:
                fine = self._cells(self.captures)
            fit_patterns(optics, haze.lit(fine), haze.apply()[0])
        self.fine = fine
        self._guess_highlights(fine)

    def take_in(self, others: Iterable[Capture], count: int) -> None:
        """Refine what is smooth with ``count`` more pairs. Each is reduced to large cells as soon as it is read."""
        optics, haze, (most, effort) = self.optics, self.haze, _JOINT_TURN
        factor = self._factor(haze.count + count, most)
        parts, exact = [self.fine.coarser(factor)], [shrink(haze.lit(self.fine).predict(optics), factor)]
        for capture in others:
            fine = self._cells([capture])
            haze.add_pairs(self._gain(fine), fine.clipped.mean((1, 2, 3)))
            parts.append(fine.coarser(factor))
            exact.append(shrink(haze.lit(fine, slice(-1, None)).predict(optics), factor))
        cells = Cells.join(parts)
        haze.anchor()
        haze.run(cells, torch.cat(exact), effort)
        self._guess_highlights(cells)

    def finish(self) -> tuple[Tensor, Unseen]:
        """Make the camera's gain the mean of all pairs'. Returns each pair's gain (N, C) and unseen light."""
        optics, (gains, unseen) = self.optics, self.haze.apply()
        mean = gains.log().mean(0).exp()
        optics.shading, optics.stray = optics.shading + mean.log(), optics.stray * mean
        optics.black = optics.black * mean.flatten()
        return (gains / mean)[:, :, 0, 0], unseen

    def _gain(self, fine: Cells) -> Tensor:
        """A first guess (1, C) of one pair's gain."""
        ratio = fine.degraded.clamp(min=1e-4) / fine.predict(self.optics).clamp(min=1e-4)
        return ratio.flatten(2).median(2).values

    def _factor(self, count: int, most: int) -> int:
        """How many cells a side to merge, so that ``count`` pairs have no more than ``most``, or 16 a side each.

        Cells smaller than half the core's radius would add only noise, since the haze is flat at that scale.
        """
        (rows, columns), factor = size_of(self.optics.cell_gain()), max(1, self.optics.radius // 2 // self.optics.cell)
        while count * rows * columns > most * factor**2 and min(rows, columns) >= 32 * factor:
            factor *= 2
        return factor

    def _cells(self, captures: Sequence[Capture]) -> Cells:
        optics = self.optics.to(self.device)
        cells = Cells.join([Cells.of(optics, one.degraded, one.clean, one.valid) for one in captures])
        optics.cpu()
        return cells

    def _guess_highlights(self, cells: Cells) -> None:
        """Give the camera the median of the light that the pairs' clipped pixels hide."""
        hidden = field(self.haze.apply()[1].hidden, size_of(cells.clipped)).exp()
        area, light = cells.clipped.sum((2, 3)), (cells.clipped * hidden).sum((2, 3))
        means = (light / area)[(area > 0).all(1)]
        self.optics.highlights = means.log().median(0).values if len(means) else self.optics.highlights

    def _fit_core(self, gains: Tensor, sources: Tensor | None) -> None:
        """Fit the core to what the haze of ``sources``, the scenes' cells with their unseen light, leaves."""
        optics, device, size = self.optics.to(self.device), self.device, self.optics.frame_size

        interior = torch.ones([n - optics.radius for n in size], dtype=torch.bool, device=device)
        inside = F.pad(interior, (optics.radius // 2,) * 4)

        def target(n: int, degraded: Tensor) -> Tensor:
            light = (optics.to_light(degraded) / gains[n].to(device)).sub_(optics.black_level()).div_(optics.gain())
            if sources is not None:
                light -= optics.veil(sources[n : n + 1].to(device))
            return mix(optics.core_unmix, light)

        def weight(capture: Capture) -> Tensor:
            # Near a clipped clean pixel the light is known only on cells.
            near = F.max_pool2d(clipping(F.max_pool2d(capture.clean, 8, ceil_mode=True) / optics.peak), 3, 1, 1)
            near *= near.mean() < 0.75  # a white chart has nothing else
            brightness = (
                shrink(optics.to_light(capture.degraded), 8).clamp(min=0) / self.level.to(device)[:, None, None]
            )
            known = (capture.degraded <= CLIPPED * optics.peak) & capture.valid & inside
            return _spread((near == 0) / (brightness + 0.3), size).mul_(known)

        frames = (
            (optics.to_light(one.clean), target(n, one.degraded), weight(one)) for n, one in enumerate(self.captures)
        )
        share = min(1, _MOST_TILES / (len(self.captures) * optics.tiling.shape[0] * optics.tiling.shape[1]))
        fit_core(optics, frames, share, rounds=3 if sources is None else 2, first=sources is None)
        optics.cpu()


def _spread(blocks: Tensor, size: Size) -> Tensor:
    return F.interpolate(blocks, scale_factor=8)[..., : size[0], : size[1]]
