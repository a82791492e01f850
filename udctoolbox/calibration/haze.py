"""Fitting what is smooth, on coarse cells: haze, shading, crosstalk, black level and each pair's gain."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.optics import FittedOptics, Haze
from udctoolbox.layers.grids import field, mix, shrink, size_of

_MEAN_SHADING_WEIGHT = 1e4  # holds the mean log shading at zero, since the kernels carry the overall gain
_LBFGS: dict[str, Any] = dict(history_size=30, line_search_fn="strong_wolfe", tolerance_grad=0, tolerance_change=1e-7)


@dataclass
class Cells:
    """Cell means (N, C, rows, columns) of the pairs, in linear light."""

    side: int
    scene: Tensor
    clipped: Tensor
    sharp: Tensor
    """The scene through the core."""
    degraded: Tensor
    valid: Tensor

    def source(self, optics: FittedOptics) -> Tensor:
        return self.scene + optics.highlights.exp()[:, None, None] * self.clipped

    def predict(self, optics: FittedOptics) -> Tensor:
        light = mix(optics.core_mix, self.sharp) + Haze(optics, self.side)(self.source(optics))
        return optics.cell_gain() * light + optics.cell_black_level()

    def coarser(self, factor: int) -> "Cells":
        images = (shrink(image, factor) for image in (self.scene, self.clipped, self.sharp, self.degraded))
        scene, clipped, sharp, degraded = images
        valid = -F.max_pool2d(-self.valid, factor, ceil_mode=True)
        return Cells(self.side * factor, scene, clipped, sharp, degraded, valid)


class HazeFit:
    """Minimises a robust error plus smoothness priors by L-BFGS. Its state lasts from one ``run`` to the next.

    What the channels share is a parameter of its own, so that the priors can hold the differences tighter.
    """

    def __init__(self, optics: FittedOptics, pairs: int, level: Tensor, haze: Tensor) -> None:
        """``level`` (C,) is the degraded frames' mean, and ``haze`` (C,) a guess of the haze's total gain."""
        self.optics, self.level, self.start = optics, level[:, None, None], (haze / 4).log()[:, None]
        channels, radii, angles = optics.haze_pattern.shape
        knots = size_of(optics.shading)
        # Each parameter's shape; the step that changes the error about as much as the others' steps do; and its prior's
        # weight, 1 / deviation^2 of its values or differences, chosen by leave-one-out on UDC 2020's two displays.
        self.layout = dict(
            profile=((1, radii), 3.0, 1.0),
            profile_colour=((channels, radii), 3.0, 10.0),
            pattern=((1, radii, angles // 2), 15.0, 0.1),
            pattern_odd=((1, radii, angles), 10.0, 1.0),
            pattern_colour=((channels, radii, angles // 2), 10.0, 1.0),
            outside=(optics.outside.shape, 5.0, 1.0),
            highlights=((channels,), 5.0, 0.1),
            core_gain=((channels,), 0.5, 1e3),
            crosstalk=((channels, channels), 0.3, 30.0),
            core_crosstalk=((channels, channels), 1.0, 300.0),
            shading=((1, *knots), 1.0, 1e3),
            shading_colour=((channels, *knots), 0.7, 1e4),
            haze_shading=((1, *knots), 1.5, 1e3),
            haze_shading_colour=((channels, *knots), 0.7, 1e4),
            black=((channels,), 0.2, 1e4),
            gains=((pairs, channels), 0.2, 1e2),
        )
        self.free = {name: level.new_zeros(shape, requires_grad=True) for name, (shape, _, _) in self.layout.items()}

    def _apply(self) -> tuple[Tensor, Tensor]:
        """Write the parameters to the optics. Returns the pairs' gains and the priors' penalty."""
        optics, p = self.optics, {name: value * self.layout[name][1] for name, value in self.free.items()}
        eye = torch.eye(optics.channels)
        # A PSF is nearly symmetric about its centre.
        optics.haze_profile = self.start + p["profile"] + p["profile_colour"]
        optics.haze_pattern = (p["pattern"] + p["pattern_colour"]).repeat(1, 1, 2) + p["pattern_odd"]
        optics.outside, optics.highlights = p["outside"] - 0.7, p["highlights"].clamp(max=8)
        core_mix = torch.diag(p["core_gain"].exp()) + (p["crosstalk"] + p["core_crosstalk"]) * (1 - eye)
        optics.core_unmix = core_mix.inverse()
        optics.haze_mix = eye + p["crosstalk"] * (1 - eye)
        optics.shading = p["shading"] + p["shading_colour"]
        optics.haze_shading = p["haze_shading"] + p["haze_shading_colour"]
        optics.black = p["black"] * self.level.flatten()
        energies = dict(
            profile=_rough(p["profile"], -1, 2),
            profile_colour=_rough(p["profile_colour"], -1, 1),
            pattern=_swirl(p["pattern"]) + 2 * _rough(p["pattern"], -2, 1),  # spikes run outwards
            outside=_rough(p["outside"], -1, 1) + 0.1 * p["outside"].square().sum(),
            **{name: _swirl(p[name]) for name in ("pattern_odd", "pattern_colour")},
            **{name: _bending(p[name]) for name in p if "shading" in name},
        )
        penalty = _MEAN_SHADING_WEIGHT * optics.shading.mean((1, 2)).square().sum()
        for name, (_, _, weight) in self.layout.items():
            penalty = penalty + weight * energies.get(name, p[name].square().sum())
        return (p["gains"] - p["gains"].mean(0)).exp(), penalty

    def run(self, fine: Cells, factor: int, steps: int) -> Tensor:
        """Improve the optics in place, and return each pair's gain (N, C)."""
        cells = fine.coarser(factor)
        optics, size = self.optics, size_of(cells.scene)
        lookup = Haze(optics, cells.side).lookup
        weight = cells.valid / (self.level * (cells.degraded + self.level) / 2).sqrt()
        edges = [weight[..., 1:, :].minimum(weight[..., :-1, :]), weight[..., 1:].minimum(weight[..., :-1])]
        evidence = 3000.0 * len(weight) ** 0.5  # how many independent errors the frames are worth
        flares = bool(cells.clipped.any())

        def predict() -> Tensor:
            source = cells.source(optics) if flares else cells.scene
            light = mix(optics.core_mix, cells.sharp) + Haze(optics, cells.side, lookup)(source)
            return field(optics.shading, size).exp() * light + optics.black[:, None, None]

        self._apply()
        if not cells.valid.any():
            return self._apply()[0]
        missed = shrink(fine.predict(optics), factor) - predict()  # what only the camera's own cells resolve

        def errors() -> tuple[Tensor, Tensor]:
            gains, penalty = self._apply()
            error = (predict() + missed) * gains[:, :, None, None] - cells.degraded
            # Errors are smooth, so their slopes carry evidence that their squares alone would drown.
            slopes = [(error.diff(dim=dim) * edge).square() for dim, edge in zip((-2, -1), edges, strict=True)]
            squares = (error * weight).square() + 10.0 * (F.pad(slopes[0], (0, 0, 0, 1)) + F.pad(slopes[1], (0, 1)))
            return squares, penalty

        for _ in range(2):  # the error's scale sets the priors' weight, and is known only after some fitting
            with torch.no_grad():
                scale = errors()[0][cells.valid > 0].median().clamp(min=1e-7)
            optimiser = torch.optim.LBFGS(self.free.values(), max_iter=steps // 2, **_LBFGS)

            def closure(scale: Tensor = scale, optimiser: torch.optim.LBFGS = optimiser) -> Tensor:
                optimiser.zero_grad()
                squares, penalty = errors()
                loss = 8 * (squares / (8 * scale)).log1p().mean() + penalty / evidence
                loss.backward()
                return loss

            with torch.enable_grad():
                optimiser.step(closure)
        with torch.no_grad():
            gains = self._apply()[0]
            if not flares:
                optics.highlights = torch.full_like(optics.highlights, -30)
            return gains


def _rough(values: Tensor, dim: int, order: int) -> Tensor:
    return values.diff(order, dim).square().sum()


def _swirl(polar: Tensor) -> Tensor:
    """Roughness along both axes of a (radii, angles) table, and a little of its size."""
    return _rough(polar, -2, 1) + (polar - polar.roll(1, -1)).square().sum() + 0.1 * polar.square().sum()


def _bending(knots: Tensor) -> Tensor:
    """A thin plate's energy, with a little tension so that a tilt is not free."""
    bending = _rough(knots, -1, 2) + _rough(knots, -2, 2) + 2 * _rough(knots.diff(dim=-1), -2, 1)
    return bending + 0.03 * (_rough(knots, -1, 1) + _rough(knots, -2, 1))
