"""Fitting what is smooth, on cells: haze, shading, crosstalk, black level, tone curve, and each pair's unknowns.

The estimate is the maximum a posteriori under ``priors``. Where there are lamps, Adam searches for it, since hidden
light must grow a hundredfold. L-BFGS refines it, since the haze must be right to a fraction of a percent.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from udctoolbox.calibration import priors
from udctoolbox.calibration.cells import TONE_STEP, Cells, Unseen
from udctoolbox.camera import tone
from udctoolbox.camera.optics import FittedOptics, Haze, log_polar
from udctoolbox.layers.grids import field, mix, size_of

_EVIDENCE = 1200.0
"""How many independent errors one pair is worth. For the camera, this grows with the root of the number of pairs."""
_SLOPE_WEIGHT = 15.0
"""Errors are smooth, so their slopes carry evidence that their squares alone would drown."""
_HUBER, _CAUCHY = 4.0, 8.0
"""Where the two robust losses stop being quadratic, as multiples of the median square error."""
_LBFGS: dict[str, Any] = dict(history_size=20, line_search_fn="strong_wolfe", tolerance_grad=0, tolerance_change=1e-7)
_FADING_START = -0.4
LEAST_LAMPS = 1e-5
"""Pairs with a smaller share of clipped pixels are taken to have no lamps."""
_LARGEST_LAMPS, _PAPER_START = 0.25, -5.0
"""More clipped pixels than this share are taken for paper at first, since their light would pass for a higher gain."""


@dataclass(frozen=True)
class Effort:
    """How many steps each stage of a run takes."""

    pairs: int = 0
    """Adam, on the pairs' own unknowns alone."""
    search: int = 0
    """Adam, on everything."""
    refine: int = 0
    """L-BFGS, on everything."""
    rate: float = 0.01
    """Adam's."""


class HazeFit:
    """The parameters of one camera and its pairs. They last from one ``run`` to the next."""

    def __init__(self, optics: FittedOptics, level: Tensor, haze: Tensor, lamps: bool) -> None:
        """``level`` (C,) is the degraded frames' mean light, and ``haze`` (C,) a guess of the haze's total gain."""
        self.optics, self.level, self.start = optics, level[:, None, None], (haze / 4).log()[:, None]
        self.first_tone = optics.tone or tone.LINEAR
        self.camera, self.each = priors.of_camera(optics), priors.of_pair(optics, lamps)
        self.parameters = self.camera | self.each
        self.free = {name: torch.zeros(parameter.shape) for name, parameter in self.camera.items()}
        self.free |= {name: torch.zeros(0, *parameter.shape) for name, parameter in self.each.items()}
        self.hidden_start = torch.zeros(0, 1, 1, 1)
        self.centres: dict[str, Tensor] = {}
        self.count = self.first = 0
        """How many pairs there are, and how many came first. The first ones' mean gain is the camera's."""

    def add_pairs(self, gains: Tensor, clipped: Tensor) -> None:
        """Make room for more pairs, with a guess of their gains (N, C) and the share (N,) of each that is clipped."""
        offset = self._values()["gains"][: self.first].mean(0) if self.first else 0
        for name, one in self.each.items():
            new = (gains.log() + offset) / one.step if name == "gains" else torch.zeros(len(gains), *one.shape)
            self.free[name] = torch.cat([self.free[name], new])
        self.hidden_start = torch.cat([self.hidden_start, _PAPER_START * (clipped > _LARGEST_LAMPS).view(-1, 1, 1, 1)])
        self.count, self.first = self.count + len(gains), self.first or len(gains)

    def anchor(self) -> None:
        """Centre the haze's priors on its present table, so that a fit on large cells keeps what small ones showed."""
        self.centres = {
            name: value for name, value in self._values().items() if name.startswith(("profile", "pattern"))
        }

    def _values(self) -> dict[str, Tensor]:
        return {name: value * self.parameters[name].step for name, value in self.free.items()}

    def apply(self) -> tuple[Tensor, Unseen]:
        """Write the parameters to the optics. Returns the pairs' gains (N, C, 1, 1) and their unseen light."""
        optics, p, eye = self.optics, self._values(), torch.eye(self.optics.channels)
        optics.haze_profile = self.start + p["profile"] + p["profile_colour"]
        optics.haze_pattern = (p["pattern"] + p["pattern_colour"]).repeat(1, 1, 2) + p["pattern_odd"]
        optics.outside = F.pad(p["fading"] + _FADING_START, (1, 0))  # a scene is continuous at the frame's edge
        core_mix = torch.diag(p["core_gain"].exp()) + (p["crosstalk"] + p["core_crosstalk"]) * (1 - eye)
        optics.core_unmix = core_mix.inverse().contiguous()
        optics.haze_mix = eye + p["crosstalk"] * (1 - eye)
        optics.shading = p["shading"] + p["shading_colour"] + p.get("exposure", 0)
        optics.haze_shading = p["haze_shading"] + p["haze_shading_colour"]
        optics.black = p["black"] * self.level.flatten()
        hidden, outside = self.hidden_start + p["hidden"] + p["hidden_level"] + p["hidden_colour"], p["outside"]
        unseen = Unseen(hidden.clamp(max=10), (outside + p["outside_colour"]).clamp(max=10))
        return (p["gains"] - p["gains"][: self.first].mean(0)).exp()[:, :, None, None], unseen

    def curve(self) -> Tensor:
        """The gamma and shoulder that the parameters stand for."""
        gamma, shoulder = (self.free[name] * self.camera[name].step for name in ("gamma", "shoulder"))
        return torch.stack([(self.first_tone[0] + gamma).clamp(0.7, 4), (self.first_tone[1] + shoulder).clamp(-1, 0.9)])

    def lit(self, fine: Cells, pairs: slice = slice(None)) -> Cells:
        """Cells of the camera's own size, with those pairs' unseen light in their scenes."""
        unseen, haze = self.apply()[1][pairs], self.optics.haze()
        return fine.lit_by(self.optics, haze, unseen.add_to(fine.scene, fine.clipped, haze.surround))

    def run(self, cells: Cells, exact: Tensor, effort: Effort) -> None:
        """Improve the parameters. ``exact`` is the present prediction, made on the camera's cells and then merged."""
        errors = _Errors(self, cells, exact)
        if errors.clipped is None and not self.optics.tone:  # nothing has far to go, and Adam's steps would add noise
            effort = Effort(refine=max(effort.refine, effort.search + effort.pairs))
        if errors.counted.any():
            self._search(errors, list(self.each), effort.pairs, effort.rate)
            self._search(errors, list(self.free), effort.search, effort.rate / (2 if effort.pairs else 1))
            self._refine(errors, effort.refine)
        if self.optics.tone:
            drift = errors.drift()
            self.free["gains"] += drift[:, :, 0, 0] / self.each["gains"].step
            self.free["exposure"] += drift[: self.first].mean(0) / self.camera["exposure"].step
            gamma, shoulder = self.curve().tolist()
            self.optics.tone = self.optics.arguments["tone"] = (gamma, shoulder)
        self.apply()

    def _penalty(self, names: list[str]) -> Tensor:
        values = self._values()
        penalty = priors.ties(values) / self.count**0.5
        for name in names:
            one, share = self.parameters[name], 1 / self.count if name in self.each else self.count**-0.5
            penalty = penalty + share * one.weight * one.energy(values[name] - self.centres.get(name, 0))
        return penalty / _EVIDENCE

    def _gradients(self, loss: Callable[[], Tensor], names: list[str]) -> Tensor:
        """Evaluate the loss and the priors, and leave their gradients on the named parameters."""
        moving = [self.free[name].requires_grad_() for name in names]
        with torch.enable_grad():
            total = loss() + self._penalty(names)
        for value, gradient in zip(moving, torch.autograd.grad(total, moving, materialize_grads=True), strict=True):
            value.requires_grad_(False).grad = gradient.contiguous()
        return total.detach()

    def _search(self, errors: "_Errors", names: list[str], steps: int, rate: float) -> None:
        """Adam on a pseudo-Huber loss. It leaves slopes out, because they rise at a lamp's edge before they fall."""
        optimiser = torch.optim.Adam([self.free[name] for name in names], betas=(0.8, 0.93), eps=1e-12, fused=True)
        for step, factor in enumerate(_schedule(steps)):
            if step % 15 == 0:
                scale = _HUBER * errors.squares(0)[errors.counted].median().clamp(min=1e-7)
            self._gradients(lambda: 2 * _HUBER * (1 + errors.squares(0) / scale).sqrt().mean(), names)  # noqa: B023
            optimiser.param_groups[0]["lr"] = rate * factor
            optimiser.step()

    def _refine(self, errors: "_Errors", steps: int) -> None:
        """L-BFGS on a Cauchy loss, which ignores what the camera cannot explain."""
        if not steps:
            return
        scale = _CAUCHY * errors.squares(_SLOPE_WEIGHT)[errors.counted].median().clamp(min=1e-7)

        def loss() -> Tensor:
            return _CAUCHY * (errors.squares(_SLOPE_WEIGHT) / scale).log1p().mean()

        before = {name: value.clone() for name, value in self.free.items()}
        optimiser = torch.optim.LBFGS(self.free.values(), max_iter=steps, **_LBFGS)
        optimiser.step(lambda: self._gradients(loss, list(self.free)))
        if not loss().isfinite():  # the line search cannot recover from an overflow
            self.free = before


def _schedule(steps: int) -> Iterator[float]:
    """A short warm-up, then a cosine."""
    return (min((step + 1) / 8, 1) * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps))


class _Errors:
    """The errors of a fit's prediction on cells of any size.

    What the model on these cells misses of the exact prediction is added to it as a constant, as in multigrid methods.
    With a tone curve the errors are those of stored values, and otherwise those of light against its shot noise.
    """

    def __init__(self, fit: HazeFit, cells: Cells, exact: Tensor) -> None:
        self.fit, self.cells, optics, (rows, columns) = fit, cells, fit.optics, size_of(cells.scene)
        self.lookup = log_polar(optics, cells.side, (next_fast_len(2 * rows, True), 2 * next_fast_len(columns, True)))
        haze = Haze(optics, cells.side, self.lookup)
        self.core, self.clipped = haze.core(optics), cells.clipped if cells.clipped.mean() > LEAST_LAMPS else None
        self.rest = cells.sharp - haze.cells(haze.spectrum(cells.scene) * self.core)
        self.seen, weight = optics.from_light(cells.degraded), (cells.valid > 0.99).float()
        if optics.tone:
            weight = weight / self.seen.mean().clamp(min=1e-3)
            retoned = cells.retoned.unflatten(1, (2, -1)).transpose(0, 1)
            self.slopes = ((retoned + 1e-4) / (cells.scene + 1e-4)).log() / TONE_STEP
            seen, shown = (image.mean((2, 3), keepdim=True).clamp(min=1e-4) for image in (cells.degraded, cells.scene))
            self.log_gain = (seen / shown).log()
        else:
            weight = weight / (fit.level * (cells.degraded.clamp(min=0) + fit.level) / 2).sqrt()
        self.ceiling = torch.where(cells.saturated > 0, 0.0, torch.inf)
        self.weight, weight = weight, weight * (cells.saturated == 0)
        self.edges = [weight[..., 1:, :].minimum(weight[..., :-1, :]), weight[..., 1:].minimum(weight[..., :-1])]
        self.counted, self.missed = weight > 0, exact - self._predict()[1]

    def drift(self) -> Tensor:
        """The log gain (N, C, 1, 1) that the change of gamma implies, since it raises each pair's gain to a power."""
        assert self.fit.optics.tone
        return (self.fit.curve()[0] / self.fit.optics.tone[0] - 1) * self.log_gain

    def _predict(self) -> tuple[Tensor, Tensor]:
        optics, (gains, unseen), scene = self.fit.optics, self.fit.apply(), self.cells.scene
        haze = Haze(optics, self.cells.side, self.lookup)
        if optics.tone:  # the cells' log light is taken to be linear in the curve's parameters
            gamma, shoulder = self.fit.curve() - torch.tensor(optics.tone)
            scene, gains = (
                scene * (gamma * self.slopes[0] + shoulder * self.slopes[1]).exp(),
                gains * self.drift().exp(),
            )
        spectrum = haze.spectrum(unseen.add_to(scene, self.clipped, haze.surround))
        light = mix(optics.core_mix, haze.cells(spectrum * self.core) + self.rest) + haze.of_spectrum(spectrum)
        return gains, field(optics.shading, haze.size).exp() * light + optics.black[:, None, None]

    def squares(self, slope_weight: float) -> Tensor:
        gains, light = self._predict()
        light = (light + self.missed) * gains
        predicted = tone.from_light(light, self.fit.curve()) if self.fit.optics.tone else light
        error = (predicted - self.seen).minimum(self.ceiling)
        squares = (error * self.weight).square()
        if not slope_weight:
            return squares
        down, right = ((error.diff(dim=dim) * edge).square() for dim, edge in zip((-2, -1), self.edges, strict=True))
        return squares + slope_weight * (F.pad(down, (0, 0, 0, 1)) + F.pad(right, (0, 1)))
