"""From pairs to a camera."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udctoolbox.calibration.cells import Unseen
from udctoolbox.calibration.defects import find_defects
from udctoolbox.calibration.jitter import fit_jitter
from udctoolbox.calibration.noise import fit_noise
from udctoolbox.calibration.optics import Capture, OpticsFit
from udctoolbox.calibration.space import find_space
from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.core.component import ModelInfo
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.alignment import align_pairs
from udctoolbox.data.corrections import MIN_SIDE
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair, fingerprint, listing
from udctoolbox.errors import InputError
from udctoolbox.io.colour import check_space, with_best_gain
from udctoolbox.io.images import to_tensor
from udctoolbox.layers.grids import Size

MOST_PAIRS, MOST_PIXELS = 8, 26_000_000
"""As many pairs as both limits allow, and one at least, are held at full size. The others are fitted on cells alone."""
_MOST_MEASURED, _MEASURED_PX = 4, 2048
"""How many of those the defects, noise and jitter are measured on, and the side of the square for the last two."""


@dataclass
class Score:
    """How well the camera predicts one degraded frame, as PSNR in dB, given the pair's gain and unseen light."""

    fitted: float
    """On the pixels that the fit saw."""
    held_out: float
    gain_alone: float
    """What the best gain for each channel scores on the same held-out pixels."""


@dataclass
class Findings:
    """What a calibration found out about its pairs."""

    rejected: dict[str, str]
    """Why each of these pairs must not be used."""
    changed: dict[str, str] = field(default_factory=dict)
    """What alignment corrected in each of these."""
    fitted: list[str] = field(default_factory=list)
    offset: tuple[float, float] = (0.0, 0.0)
    """Where the peak of the PSF lies, down and right, in pixels."""
    gains: dict[str, list[float]] = field(default_factory=dict)
    """Every fitted pair's gain on light by channel, against the camera's. ``optics.expose`` applies or undoes it."""
    unseen: dict[str, Unseen] = field(default_factory=dict, repr=False)
    """Every fitted pair's hidden highlights and outside light. ``Unseen.scene`` adds them to its clean image."""
    scores: dict[str, Score] = field(default_factory=dict)
    """Of the pairs that were fitted at full size."""
    pairs: dict[str, Pair] = field(default_factory=dict, repr=False)
    """The fitted pairs, as aligned."""

    def predict(self, optics: FittedOptics, name: str, clean: Tensor) -> Tensor:
        """The noise-free degraded frame of a fitted pair, from its clean image (1, C, H, W)."""
        scene = self.unseen[name].scene(optics, clean.contiguous())
        return optics.expose(optics.predict(scene), self.gains[name])


def fit_camera(
    names: Sequence[str],
    degraded: Sequence[Tensor] | Tensor,
    clean: Sequence[Tensor] | Tensor,
    *,
    space: str | None = None,
    peak: float = 1.0,
    align: bool = True,
    device: Device = None,
) -> tuple[Camera, Findings]:
    """``fit_pairs`` for images (C, H, W). The sequences may read them on demand."""
    if not 0 < len(names) == len(set(names)) == len(degraded) == len(clean):
        raise InputError("Calibration needs at least one pair, and a name of its own for each.")

    def lazy(half: Sequence[Tensor] | Tensor, index: int) -> LazyImage:
        def load() -> np.ndarray:
            if (image := half[index]).ndim != 3 or not image.sum().isfinite():
                raise InputError(f"Pair {names[index]} must be two finite images (C, H, W).")
            return image.detach().float().clamp(0, peak).permute(1, 2, 0).cpu().numpy()

        return LazyImage(f"Pair {names[index]}", load)

    pairs = [Pair(name, lazy(degraded, n), lazy(clean, n), peak, grey=True) for n, name in enumerate(names)]
    return fit_pairs(pairs, space=space, align=align, device=device)


@torch.no_grad()
def fit_pairs(
    pairs: Sequence[Pair], *, space: str | None = None, align: bool = True, device: Device = None
) -> tuple[Camera, Findings]:
    """Fit a camera to pairs. It comes back on the CPU. Without a ``space``, the pairs show which it is."""
    if space is not None:
        check_space(space)
    device, findings = pick_device(device), Findings({})
    if align:
        aligned = align_pairs(pairs, space=space)
        pairs, findings = aligned.pairs, Findings(dict(aligned.rejected), aligned.changed)
    pairs, seen = of_one_size(pairs, findings.rejected), set()
    (height, width), peak = pairs[0].degraded.header().size, pairs[0].peak

    def read(some: list[Pair]) -> Iterator[Capture]:
        for pair, pixels, valid in read_ahead(lambda pair: (pair, pair.pixels(), pair.valid()), some, 1):
            seen.update([fingerprint(*pixels), *(pair.origin or ())[:1]])
            degraded, clean = (to_tensor(half)[None].contiguous().to(device) for half in pixels)
            valid = np.ones((height, width), bool) if valid is None else valid
            yield Capture(degraded, clean, torch.from_numpy(valid).to(device))

    count = max(1, min(len(pairs), MOST_PAIRS, MOST_PIXELS // (height * width)))
    chosen = [step * len(pairs) // count for step in range(count)]
    held, others = [pairs[n] for n in chosen], [pair for n, pair in enumerate(pairs) if n not in chosen]
    captures, held_out = list(read(held)), held_out_blocks((height, width)).to(device)
    space = space or find_space(captures, peak)
    fit = OpticsFit([Capture(one.degraded, one.clean, one.valid & ~held_out) for one in captures], space, peak)
    fit.run()
    if others:
        fit.take_in(read(others), len(others))
    gains, unseen = fit.finish()
    for n, pair in enumerate(held + others):
        findings.gains[pair.name], findings.unseen[pair.name] = gains[n].tolist(), unseen[n : n + 1]
    findings.pairs = {pair.name: pair for pair in pairs}
    findings.fitted, findings.offset = list(findings.pairs), _peak(fit.optics.core[0])

    optics = fit.optics.to(device)
    measured: list[tuple[Capture, Tensor]] = []
    for pair, capture in zip(held, captures, strict=True):
        predicted = findings.predict(optics, pair.name, capture.clean)
        findings.scores[pair.name] = _score(capture, predicted.clamp(0, peak), held_out, peak)
        if len(measured) < _MOST_MEASURED:
            measured.append((capture, predicted))
    camera = _complete(optics, measured, gains)
    camera.info = ModelInfo(
        "srgb" if space == "srgb" else "linear",
        (0.0, peak),
        training_data=sorted(seen),
        description=f"A camera calibrated on {len(pairs)} pair{'s' * (len(pairs) > 1)}.",
    )
    return camera, findings


def of_one_size(pairs: Sequence[Pair], rejected: dict[str, str]) -> list[Pair]:
    """The pairs of the most common size. The others are added to ``rejected``."""
    sizes = {pair.name: pair.degraded.header().size for pair in pairs}
    counts = Counter(size for size in sizes.values() if min(size) >= MIN_SIDE)
    usual = max(counts, key=counts.__getitem__, default=(0, 0))
    for name, size in sizes.items():
        if min(size) < MIN_SIDE:
            rejected[name] = f"it is smaller than {MIN_SIDE} px a side"
        elif size != usual:
            rejected[name] = f"it is {size[1]}x{size[0]}, and the others are {usual[1]}x{usual[0]}"
    if accepted := [pair for pair in pairs if pair.name not in rejected]:
        return accepted
    reasons = listing([f"{name}: {reason}" for name, reason in rejected.items()])
    raise InputError(
        f"No pair can be fitted. Each must show one detailed scene, with and without the display:{reasons}"
    )


def held_out_blocks(size: Size) -> Tensor:
    """A mask of one block in 25, spread evenly, that no fit sees."""
    side = 32 if min(size) >= 512 else 16
    rows, columns = (torch.arange(n) // side for n in size)
    return (7 * rows[:, None] + columns) % 25 == 9


def _complete(optics: FittedOptics, measured: list[tuple[Capture, Tensor]], gains: Tensor) -> Camera:
    """The camera with its defects, jitter and noise, from some pairs and their predicted frames."""
    peak = optics.peak
    residuals = [
        (optics.to_light(one.degraded) - optics.to_light(frame.clamp(0, peak))) * one.valid for one, frame in measured
    ]
    defects = find_defects(residuals)
    del residuals
    state = optics.state_dict() | (dict(defects=defects) if len(defects) else {})
    arguments: dict[str, Any] = {**optics.arguments, "defects": len(defects)}
    before, optics = optics, FittedOptics(**arguments).to(defects.device)
    optics.load_state_dict(state)
    corner = (..., slice(_MEASURED_PX), slice(_MEASURED_PX))
    added = (optics.black_level() - before.black_level())[corner]
    degraded = torch.cat([one.degraded[corner] for one, _ in measured])
    predicted = torch.cat([optics.from_light(optics.to_light(frame[corner]) + added) for _, frame in measured])
    valid = torch.stack([one.valid[corner] for one, _ in measured])[:, None]
    fit_jitter(optics, degraded, predicted.clamp(0, peak).where(valid, degraded), gains)
    noise = fit_noise(degraded.cpu(), predicted.cpu(), peak, valid.cpu())
    return Camera(stages=dict(optics=optics, noise=noise)).cpu().eval()


def _peak(core: Tensor) -> tuple[float, float]:
    """The centroid of the kernel's fourth power, which lies at its peak or between its peaks."""
    weight, taps = core.mean(0).clamp(min=0).double() ** 4 + 1e-30, torch.arange(core.shape[-1]) - core.shape[-1] // 2
    down, right = (float((weight.sum(axis) * taps).sum() / weight.sum()) for axis in (1, 0))
    return down, right


def _score(capture: Capture, predicted: Tensor, held_out: Tensor, peak: float) -> Score:
    def psnr(image: Tensor, mask: Tensor) -> float:
        squares, mask = ((image - capture.degraded[0]) / peak).square().mean(0), mask & capture.valid
        return float(-10 * ((squares * mask).sum() / mask.sum()).clamp(min=1e-10).log10())

    gained = with_best_gain(capture.clean[0], capture.degraded[0]).clamp(0, peak)
    return Score(psnr(predicted[0], ~held_out), psnr(predicted[0], held_out), psnr(gained, held_out))
