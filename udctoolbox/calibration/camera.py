"""From pairs of tensors to a camera."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.calibration.core import detail
from udctoolbox.calibration.haze import Cells
from udctoolbox.calibration.jitter import fit_jitter
from udctoolbox.calibration.noise import fit_noise
from udctoolbox.calibration.optics import fit_optics, new_optics
from udctoolbox.camera.inverse import deblur, dehaze
from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import FittedOptics, clipping
from udctoolbox.core.component import ModelInfo
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.data.alignment import align, screen
from udctoolbox.data.pairs import listing
from udctoolbox.errors import InputError
from udctoolbox.io.colour import check_space, convert, with_best_gain
from udctoolbox.layers.grids import Size, shrink, size_of

MOST_PAIRS, MOST_PIXELS, MOST_SCORED = 8, 13_000_000, 4
"""The fit takes as many pairs as both limits allow, and one at least. Of the others, a few are scored."""


@dataclass
class Score:
    """How well the camera predicts one degraded frame, as PSNR in dB after the pair's gain."""

    fitted: float | None
    """On the pixels that the fit saw; ``None`` for a pair that it did not see."""
    held_out: float
    gain_alone: float
    """What the best gain for each channel scores on the same held-out pixels."""


@dataclass
class Findings:
    """What a calibration found out about its pairs."""

    rejected: dict[str, str]
    """Why each of these pairs must not be used."""
    fitted: list[str]
    offset: tuple[float, float]
    """Where the peak of the PSF lies, down and right, in pixels."""
    gains: dict[str, list[float]] = field(default_factory=dict)
    """Every accepted pair's gain on light by channel, against the camera's. ``optics.expose`` applies or undoes it."""
    scores: dict[str, Score] = field(default_factory=dict)


@torch.no_grad()
def fit_camera(
    names: Sequence[str],
    degraded: Sequence[Tensor] | Tensor,
    clean: Sequence[Tensor] | Tensor,
    *,
    space: str = "linear",
    peak: float = 1.0,
    device: Device = None,
) -> tuple[Camera, Findings]:
    """Fit a camera to pairs of images (C, H, W). It comes back on the CPU, with the stages ``optics`` and ``noise``.

    The sequences may read their images on demand: only the fitted pairs are held in memory together.
    """
    check_space(space)
    device = pick_device(device)
    if not 0 < len(names) == len(set(names)) == len(degraded) == len(clean):
        raise InputError("Calibration needs at least one pair, and a name of its own for each.")
    alignments = {}
    for index, name in enumerate(names):
        pair = degraded[index], clean[index]
        if pair[0].shape != pair[1].shape or pair[0].ndim != 3 or not all(half.sum().isfinite() for half in pair):
            raise InputError(f"Pair {name} must be two finite images (C, H, W) of one shape.")
        alignments[name] = align(*(half.float() for half in pair))
    rejected, offset = screen(alignments)
    accepted = [index for index, name in enumerate(names) if name not in rejected]
    if not accepted:
        reasons = listing([f"{name}: {reason}" for name, reason in rejected.items()])
        raise InputError(
            f"No pair can be fitted. Each must show one detailed scene, with and without the display:{reasons}"
        )
    shape = alignments[names[accepted[0]]].shape
    chosen = _spaced(accepted, max(1, min(MOST_PAIRS, MOST_PIXELS // (shape[1] * shape[2]))))
    seen, scenes = (half.to(device, torch.float32) for half in _stack(degraded, clean, chosen))
    held_out = held_out_blocks((shape[1], shape[2])).to(device)

    mixing = _mixing_space(seen[:2], scenes[:2], offset, peak) if space == "srgb" else "linear"
    optics = new_optics(shape, offset, mixing, peak)
    gains = dict(zip(chosen, fit_optics(optics, seen, scenes, ~held_out), strict=True))
    predicted = torch.stack(
        [optics.expose(optics.predict(x[None])[0], gains[i]) for i, x in zip(chosen, scenes, strict=True)]
    )
    findings = Findings(rejected, [names[index] for index in chosen], offset)
    for index, *frames in zip(chosen, seen, predicted, scenes, strict=True):
        findings.scores[names[index]] = _score(*frames, held_out=held_out, peak=peak)
    others = [index for index in accepted if index not in gains]
    scored = _spaced(others, MOST_SCORED)
    for index in others:
        frame, scene = (half[index].to(device, torch.float32) for half in (degraded, clean))
        gains[index] = _gain(optics, frame, scene)
        if index in scored:
            prediction = optics.expose(optics.predict(scene[None])[0], gains[index])
            findings.scores[names[index]] = _score(frame, prediction, scene, held_out=None, peak=peak)
    findings.gains = {names[index]: gains[index].tolist() for index in accepted}

    light = convert(scenes[:1], optics.space, "linear")
    veil = float((optics.gain() * optics.veil(shrink(light, optics.cell))).mean() / optics.linear(light).mean())
    fit_jitter(optics, seen, predicted.clamp(0, peak), veil, torch.stack(list(gains.values())))
    noise = fit_noise(seen[:4, :, :2048, :2048].cpu(), predicted[:4, :, :2048, :2048].cpu(), peak)
    camera = Camera(stages=dict(optics=optics, noise=noise)).cpu().eval()
    description = f"A camera calibrated on {len(chosen)} pair{'s' * (len(chosen) > 1)}."
    camera.info = ModelInfo("srgb" if space == "srgb" else "linear", (0.0, peak), description=description)
    return camera, findings


def held_out_blocks(size: Size) -> Tensor:
    """A mask of one block in 25, spread evenly, that no fit sees."""
    side = 32 if min(size) >= 256 else 16
    rows, columns = (torch.arange(n) // side for n in size)
    return (7 * rows[:, None] + columns) % 25 == 9


def _mixing_space(degraded: Tensor, clean: Tensor, offset: tuple[float, float], peak: float) -> str:
    """Whether sRGB frames are to be decoded (``"srgb"``) or mixed as they are stored (``"linear"``).

    Decoding gives light only if the encoding was all that happened. After a phone's tone mapping it does not, and it
    magnifies the inverse's errors in the shadows, so the choice goes to whichever rough fit inverts better.
    """
    errors = {}
    for space in ("srgb", "linear"):
        optics = new_optics(tuple(clean.shape[1:]), offset, space, peak)
        gains = fit_optics(optics, degraded, clean, torch.ones_like(clean[0, 0], dtype=torch.bool), rough=True)
        light = convert(degraded, space, "linear") / gains.to(clean)[:, :, None, None]
        noise = detail(light - convert(optics.predict(clean), space, "linear")).square().mean((2, 3)) + 1e-10
        restored = convert(deblur(optics, dehaze(optics, light), noise, [0.4]).clamp(0, peak), "linear", space)
        errors[space] = shrink(restored - optics.displace(clean), 4).abs().mean()
    return "srgb" if errors["srgb"] < errors["linear"] else "linear"


def _spaced(items: list[int], most: int) -> list[int]:
    count = min(most, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def _stack(degraded: Sequence[Tensor] | Tensor, clean: Sequence[Tensor] | Tensor, chosen: list[int]) -> list[Tensor]:
    return [torch.stack(half).contiguous() for half in zip(*((degraded[i], clean[i]) for i in chosen), strict=True)]


def _gain(optics: FittedOptics, degraded: Tensor, clean: Tensor) -> Tensor:
    """The gain of a pair that was not fitted, from cells alone: over a whole frame the core is just its sum."""
    clean = optics.displace(clean[None])
    light = (convert(image, optics.space, "linear") for image in (clean, degraded[None]))
    scene, seen = (shrink(image, optics.cell) for image in light)
    valid = 1 - F.max_pool2d(clipping(degraded[None] / optics.peak), optics.cell, ceil_mode=True).ceil()
    sharp = scene * optics.core_gain(size_of(scene))
    flares = shrink(clipping(clean / optics.peak), optics.cell)
    expected = Cells(optics.cell, scene, flares, sharp, seen, valid).predict(optics)
    totals = [(image * valid).sum((0, 2, 3)).clamp(min=1e-6) for image in (seen, expected)]
    return (totals[0] / totals[1]).cpu()


def _score(degraded: Tensor, predicted: Tensor, clean: Tensor, *, held_out: Tensor | None, peak: float) -> Score:
    def psnr(image: Tensor, mask: Tensor | None) -> float:
        squares = ((image.clamp(0, peak) - degraded) / peak).square().mean(0)
        return float(-10 * (squares if mask is None else squares[mask]).mean().clamp(min=1e-10).log10())

    fitted = None if held_out is None else psnr(predicted, ~held_out)
    return Score(fitted, psnr(predicted, held_out), psnr(with_best_gain(clean, degraded), held_out))
