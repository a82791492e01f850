"""Fitting the whole light path, by turns between the core and everything that is computed on cells."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.calibration.core import fit_core
from udctoolbox.calibration.haze import Cells, HazeFit
from udctoolbox.calibration.patterns import fit_patterns
from udctoolbox.camera.optics import FittedOptics, clipping
from udctoolbox.io.colour import convert
from udctoolbox.layers.grids import Size, mix, power_of_two, shrink, size_of

_MOST_TILES = 200
_ROUNDS = ((4, 200), (2, 150), (2, 100))
"""How many cells a side are merged for the haze's fit, and its steps."""


def new_optics(shape: tuple[int, ...], offset: tuple[float, float], space: str, peak: float) -> FittedOptics:
    """Optics with as much freedom as frames (C, H, W) can pin down."""
    channels, size = shape[0], shape[1:]
    radius = min(32, power_of_two(min(size)) // 8)
    far = max(map(abs, offset)) > radius / 4
    return FittedOptics(
        frame_size=size,
        channels=channels,
        radius=radius,
        degree=min(3, min(size) // 192),
        cell=max(2, power_of_two(max(size)) // 512),
        offset=[2 * round(along / 2) * far for along in offset],  # even, to keep the Bayer phase
        space=space,
        peak=peak,
    )


def fit_optics(optics: FittedOptics, degraded: Tensor, clean: Tensor, usable: Tensor, rough: bool = False) -> Tensor:
    """Fit the optics, in place, to the pairs (N, C, H, W) where ``usable`` (H, W). Returns each pair's gain (N, C).

    ``rough`` stops after the first turn. Only the core is fitted on the pairs' device. The rest is small, and
    its gradients repeat exactly only on a CPU.
    """
    size, count, device = size_of(clean), len(clean), clean.device
    clean = optics.to(device).displace(clean)
    scene, light = convert(clean, optics.space, "linear"), convert(degraded, optics.space, "linear")
    clipped, valid = clipping(clean / optics.peak), usable & (clipping(degraded / optics.peak) == 0)
    # Near a clipped clean pixel, or where the offset brings in what lay outside the frame, the light is not known.
    valid &= _spread(F.max_pool2d(F.max_pool2d(clipped, 8, ceil_mode=True), 3, 1, 1), size) == 0
    valid &= _inside(size, [abs(along) for along in optics.offset], device)
    level = light.mean((0, 2, 3)).clamp(min=1e-4)
    gains = light.mean((2, 3)).clamp(min=1e-4) / scene.mean((2, 3)).clamp(min=1e-4)
    overall = gains.log().mean(0).exp()
    gains = gains / overall
    contrast = sum(scene.clamp(max=1).diff(dim=dim).square().mean() for dim in (-2, -1))
    optics.scene_contrast = torch.as_tensor(contrast / 2).clamp(min=1e-6)

    def frames() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        inside = _inside(size, [optics.radius // 2 + abs(along) for along in optics.offset], device)
        gain, black = optics.gain(), optics.black_level()
        for n in range(count):
            one = slice(n, n + 1)
            veil = optics.veil(shrink(scene[one] + optics.highlights.exp()[:, None, None] * clipped[one], optics.cell))
            target = mix(optics.core_unmix, (light[one] / gains[n, :, None, None].to(device) - black) / gain - veil)
            brightness = _spread(shrink(light[one], 8), size).clamp(min=0) / level[:, None, None]
            yield scene[one], target, valid[one] * inside / (brightness + 0.3)

    scenes, flares, seen, whole = (shrink(image, optics.cell).cpu() for image in (scene, clipped, light, valid.float()))
    share = min(1, _MOST_TILES / (count * optics.tiling.shape[0] * optics.tiling.shape[1]))
    fit_core(optics, frames(), share, rounds=3, first=True)
    haze = HazeFit(optics, count, level.cpu(), (overall - optics.core[0].sum((1, 2))).maximum(0.05 * overall).cpu())
    for index, (factor, steps) in enumerate(_ROUNDS[:1] if rough else _ROUNDS):
        if index:
            fit_core(optics, frames(), share, rounds=2, first=False)
        sharp = torch.cat([shrink(optics.blur(one[None]), optics.cell) for one in scene]).cpu()
        cells = Cells(optics.cell, scenes, flares, sharp, seen, (whole > 0.99).float())
        optics.cpu()
        if index:
            fit_patterns(optics, cells, gains)
        gains = haze.run(cells, min(factor, optics.radius // optics.cell // 2), steps)
        fit_patterns(optics, cells, gains)
        optics.to(device)
    return gains


def _spread(blocks: Tensor, size: Size) -> Tensor:
    return F.interpolate(blocks, scale_factor=8)[..., : size[0], : size[1]]


def _inside(size: Size, margins: list[int], device: torch.device) -> Tensor:
    axes = (torch.arange(n, device=device) for n in size)
    rows, columns = (axis.minimum(axis.flip(0)) >= margin for axis, margin in zip(axes, margins, strict=True))
    return rows[:, None] & columns
