"""Giving a scene the light that real ones have: lamps far above white, in the frame and beyond it."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import enlarge, field, shrink, size_of, window

_SIDE_PX = 450  # lamps' sizes are for a frame this long, and grow with a larger one
_BRIGHTEST = 200.0  # times white, as calibration finds for ceiling lamps indoors
_OUTSIDE_DEVIATION = 0.8  # of the surroundings' log brightness, at most
_MOST_FLUX = 0.2  # of one lamp, in white frames


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def swells(like: Tensor, rng: np.random.Generator, knots: int = 5) -> Tensor:
    """A smooth random field (H, W) of about unit deviation."""
    return field(torch.from_numpy(rng.normal(0, 1.8, (knots, knots))).to(like), size_of(like))


def vary_exposure(light: Tensor, deviation: float, rng: np.random.Generator) -> Tensor:
    """A scene (C, H, W) in linear light under another exposure, white balance, saturation and unevenness of light."""
    gain = np.exp(deviation * (rng.normal() + 0.25 * rng.normal(size=(len(light), 1, 1))))
    light = light.mean(0, keepdim=True).lerp(light, min(1.0, rng.uniform(0.2, 1.6)))
    return light * (torch.from_numpy(gain).to(light) * (rng.uniform(0, deviation) * swells(light, rng)).exp())


def paint(scene: Tensor, peak: float, rng: np.random.Generator) -> Tensor:
    """A scene (C, H, W) in which some large patches are vividly coloured or about white, as photos seldom are."""
    grid = (int(rng.integers(3, 7)), int(rng.integers(4, 10)))
    vivid = rng.beta(0.5, 0.5, (len(scene), *grid))
    colours = np.where(rng.random(grid) < 0.25, rng.uniform(0.8, 1.1, grid), vivid)
    cover = (rng.random(grid) < 0.5) * rng.uniform(0.6, 1, grid)
    patches = torch.from_numpy(np.concatenate([colours * peak, cover[None]])).to(scene)
    colour, share = F.interpolate(patches[None], size_of(scene))[0].split(len(scene))
    return scene.lerp(colour, share).clamp_(max=peak)


def unclip(light: Tensor, clipped: Tensor, rng: np.random.Generator) -> Tensor:
    """Give the pixels that ``clipped`` (1, H, W) marks a light above white: much for a lamp, and little for a sky."""
    cell = max(2, max(size_of(light)) // 12)
    crowd = enlarge(F.avg_pool2d(shrink(clipped[None], cell), 3, 1, 1), cell, size_of(light))[0]
    gain = (swells(light, rng) * 0.7).exp() * _log_uniform(rng, 2, _BRIGHTEST / 2)
    return light + clipped * gain.minimum(_log_uniform(rng, 0.3, 3) / (crowd + 1e-3))


def surroundings(optics: FittedOptics, light: Tensor, rng: np.random.Generator) -> Tensor:
    """A scene (C, H, W) with a margin that is not what the inverse assumes, but nor is it unrelated to that."""
    fading, margin = optics.fading(), optics.margin
    mirrored = window(light.clamp(max=2), -margin, -margin, *size_of(fading))
    deviation = rng.uniform(0, _OUTSIDE_DEVIATION)
    tint = torch.from_numpy(rng.normal(-(deviation**2) / 2, deviation / 5, (len(light), 1, 1))).to(light)
    other = mirrored.lerp(mirrored.mean((1, 2), keepdim=True), rng.random())
    other *= (deviation * swells(fading, rng, int(rng.integers(4, 10)))).exp() * tint.exp()
    rows, columns = (
        (torch.arange(n + 2 * margin, device=light.device) - margin - (n - 1) / 2).abs() - (n - 1) / 2
        for n in size_of(light)
    )
    distance = torch.maximum(rows[:, None], columns).clamp_(min=0)
    canvas = mirrored.lerp_(other, distance / (distance + optics.radius / 2)).mul_(fading)
    window(canvas, margin, margin, *size_of(light)).copy_(light)
    return canvas


def add_lamps(light: Tensor, margin: int, rng: np.random.Generator) -> Tensor:
    """Draw round lamps, strip lights and windows into a scene (C, H, W) with a margin, in place. White is 1."""
    height, width = (side - 2 * margin for side in size_of(light))
    growth = max(height, width) / _SIDE_PX
    tint = rng.normal(0, 0.12, (len(light), 1, 1))
    for _ in range(rng.integers(1, 4 + round(4 * max(1, growth)))):
        scale = growth ** rng.uniform(0.3, 1)
        long = _log_uniform(rng, 1.5, 40) * scale
        short = max(0.8, min(long, 14 * scale) * rng.uniform(0.1, 1))
        kind = rng.choice(["round", "strip", "window"], p=[0.45, 0.35, 0.2])
        if kind == "round" and rng.random() < 0.6:
            long = short
        if kind == "strip":
            long *= rng.uniform(1, 2)
        if kind == "window":
            long, short = (_log_uniform(rng, 8, 50) * scale for _ in range(2))
        most = min(_BRIGHTEST, _MOST_FLUX * (_SIDE_PX * scale) ** 2 * 0.7 / (4 * long * short))
        colour = (
            _log_uniform(rng, 1.5, max(most, 2)) ** 0.7 * most**0.3 * np.exp(tint + rng.normal(0, 0.05, tint.shape))
        )
        reach = margin * rng.uniform(0, 1) ** 2
        centre = [margin + rng.uniform(-reach, side + reach) for side in (height, width)]
        angle = rng.uniform(0, math.pi) if rng.random() < 0.6 else rng.integers(2) * math.pi / 2
        _draw(light, centre, (long, short), angle, kind == "round", torch.from_numpy(colour).to(light), rng)
    return light


def unknown_spikes(optics: FittedOptics, light: Tensor, rng: np.random.Generator) -> Tensor:
    """Thin diffraction spikes that the lamps in a scene with its margin draw over the frame (C, H, W).

    A few pairs seldom show a lamp small enough to calibrate these, and they turn with the position in the frame. They
    hold about as much of a lamp's light as the camera's haze is uncertain.
    """
    haze = optics.haze()
    down, right = (torch.fft.fftfreq(n, 1 / n, device=light.device) for n in haze.period)
    rays = torch.zeros(haze.period, device=light.device)
    for angle in [*rng.normal((0, math.pi / 2), 0.015), *rng.uniform(0, math.pi, rng.integers(6))]:
        across = down[:, None] * math.cos(angle) - right * math.sin(angle)
        rays += (
            across.abs_().neg_().add_(1).clamp_(min=0) * rng.random() * (1 if abs(math.sin(2 * angle)) < 0.1 else 0.3)
        )
    rays *= (down[:, None].square() + right.square() + rng.uniform(3, 15) ** 2) ** -rng.uniform(0.4, 0.8)
    rays *= rng.uniform(0, 0.6) * optics.haze_jitter / rays.sum()
    lamps = haze.spectrum(shrink((light[None] - 1).clamp_(min=0), optics.cell))
    return enlarge(haze.cells(lamps * torch.fft.rfft2(rays)), optics.cell, optics.frame_size)[0]


def _draw(
    light: Tensor,
    centre: list[float],
    radii: tuple[float, float],
    angle: float,
    round_: bool,
    colour: Tensor,
    rng: np.random.Generator,
) -> None:
    glow_px = (3 + min(radii)) * rng.uniform(0.5, 3)
    reach = math.hypot(*radii) + 4 * glow_px
    spans = [
        slice(max(0, int(at - reach)), min(side, int(at + reach) + 1))
        for at, side in zip(centre, size_of(light), strict=True)
    ]
    down, right = (torch.arange(s.start, s.stop, device=light.device) - at for s, at in zip(spans, centre, strict=True))
    along = (right * math.cos(angle) + down[:, None] * math.sin(angle)).abs()
    across = (down[:, None] * math.cos(angle) - right * math.sin(angle)).abs()
    if round_:
        radius = torch.hypot(along / radii[0], across / radii[1]).clamp(min=1e-6)
        distance = (1 - 1 / radius) * torch.hypot(along, across).clamp(min=1e-3)
    else:
        distance = torch.maximum(along - radii[0], across - radii[1])
    region = light[:, spans[0], spans[1]]
    if rng.random() < 0.5:  # a lamp lights the wall around it, and that glow is no flare
        glow = (-distance.clamp(min=0) / glow_px).exp().sub_(math.exp(-4)).clamp_(min=0)
        region += glow * (region * rng.uniform(0, 2) + rng.uniform(0, 0.15))
    cover = (0.5 - distance / _log_uniform(rng, 0.2, 2)).clamp(0, 1)
    region += cover.pow(3) * colour + cover * (1 - region).clamp(min=0)
