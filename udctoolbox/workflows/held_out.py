"""Scoring an adapted model, judging it, and the page that shows the outcome."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from udctoolbox.camera.model import Camera, camera_in
from udctoolbox.core.devices import Device
from udctoolbox.core.files import PathLike
from udctoolbox.core.seeding import derive_seed
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair
from udctoolbox.generators.simulation import Simulation
from udctoolbox.inference.images import ready, restore_frames
from udctoolbox.io.colour import with_best_gain
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import as_saved, read_image, to_pixels, to_tensor, write_frame
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.reports.page import Report
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wiener import Wiener
from udctoolbox.zoo.loading import ModelLike

_MOST_COLOUR_PAIRS, _SIMULATED_PAIRS = 8, 2


@dataclass(frozen=True)
class HeldOut:
    """PSNR in dB by method: ``input``, ``restored`` and, where they apply, ``colour fit`` and ``Wiener``."""

    name: str
    psnr: dict[str, float]
    psnr_after_gain: dict[str, float]
    """After the best gain for each channel of this image, which discounts exposure and white balance."""
    output: Path | None


def score_pair(model: ModelLike, pair: Pair, training: Sequence[Pair], folder: Path | None, device: Device) -> HeldOut:
    """Score ``pair``. With a ``folder``, save the result, and score simpler methods too, fitted on ``training``."""
    restorer, pixels, valid = ready(model, device), pair.pixels(), pair.valid()
    degraded, clean = (to_tensor(half, restorer.device) for half in pixels)
    images, dtype, output = {"input": degraded}, pixels[1].dtype, None
    if training:
        images["colour fit"] = _colour_fit(training, degraded)
    if folder and (camera := camera_in(restorer)) is not None:
        images["Wiener"] = restore_frames(Wiener(camera=camera), degraded[None])[0]
    images["restored"] = restore_frames(restorer, degraded[None])[0]
    if folder:
        output = folder / f"{pair.name}{'.npy' if dtype.kind == 'f' else '.png'}"
        write_frame(output, Frame(to_pixels(images["restored"], dtype)))
    if valid is not None:  # the pixels that count, as one row
        counted = torch.from_numpy(valid).to(clean.device)
        clean, images = clean[:, None, counted], {method: image[:, None, counted] for method, image in images.items()}

    def psnr(image: Tensor) -> float:
        return PSNR()(as_saved(image.clamp(0, 1), dtype)[None], clean[None]).item()

    gained = {method: psnr(with_best_gain(image, clean)) for method, image in images.items()}
    return HeldOut(pair.name, {method: psnr(image) for method, image in images.items()}, gained, output)


def _colour_fit(training: Sequence[Pair], image: Tensor) -> Tensor:
    """The image under the affine colour map that best takes the training pairs from degraded to clean."""

    def with_ones(frame: Tensor) -> Tensor:
        return torch.cat([frame.flatten(1), torch.ones_like(frame[:1].flatten(1))]).double()

    gram, moments = torch.zeros(()), torch.zeros(())
    for pair in training[:_MOST_COLOUR_PAIRS]:
        degraded, clean = (with_ones(half) for half in pair.tensors())
        gram, moments = gram + degraded @ degraded.T, moments + clean[:-1] @ degraded.T
    return ((moments @ gram.pinverse()).to(image.device) @ with_ones(image)).float().view(image.shape)


def simulated_pairs(camera: Camera, photos: PathLike | None) -> list[Pair]:
    """Pairs that training has not simulated: their scenes are procedural, from a stream of their own."""
    simulation = Simulation(camera, photos if camera.optics.channels != 3 else None, seed=derive_seed("adapt's check"))
    pairs = []
    for index in range(_SIMULATED_PAIRS):
        name, halves = f"simulated {index + 1}", simulation.pair(index, simulation.scene(index))
        degraded, clean = (LazyImage.of_array(name, to_pixels(half, "uint16")) for half in halves)
        pairs.append(Pair(name, degraded, clean))
    return pairs


def score_table(held_out: Sequence[HeldOut], *, after_gain: bool = False) -> tuple[list[str], list[list[str]]]:
    """The header and rows of a table of PSNRs, with their means."""
    scores = [fold.psnr_after_gain if after_gain else fold.psnr for fold in held_out]
    scores.append({method: fmean(row[method] for row in scores) for method in scores[0]})
    rows = zip([*(fold.name for fold in held_out), "Mean"], scores, strict=True)
    return ["Held-out pair", *scores[0]], [[name, *(f"{value:.2f}" for value in row.values())] for name, row in rows]


def _means(scores: Sequence[HeldOut], *, after_gain: bool = False) -> tuple[float, float]:
    """The mean PSNR of the input and of the result."""
    rows = [score.psnr_after_gain if after_gain else score.psnr for score in scores]
    return fmean(row["input"] for row in rows), fmean(row["restored"] for row in rows)


@dataclass
class Outcome:
    """A model, and what is known about how good it is."""

    model: Restorer
    trained: Sequence[Pair]
    pairs: Sequence[Pair]
    """Those that were trained on or scored."""
    rejected: dict[str, str] = field(default_factory=dict)
    held_out: list[HeldOut] = field(default_factory=list)
    seen: list[HeldOut] = field(default_factory=list)
    """Scores of some training pairs. They can show that a model is bad, but not that it is good."""
    leave_one_out: bool = False

    def failure(self) -> str | None:
        """Why the model must not be used. An unseen pair's exposure cannot be known, so it is not held against it."""
        if self.seen and (means := _means(self.seen))[1] < means[0]:
            where = "its own training pairs"
        elif (
            self.held_out
            and not self.leave_one_out
            and all((means := _means(self.held_out, after_gain=gain))[1] < means[0] for gain in (True, False))
        ):
            where = "held-out pairs"
        else:
            return None
        remedy = "Check that they come from one camera with one exposure (`udctool check`), or" if self.trained else ""
        return (
            f"The model is worse than its input on {where}: {means[1]:.2f} dB against {means[0]:.2f} dB. "
            f"{(remedy and remedy + ' train') or 'Train'} for longer."
        )

    def verdict(self) -> list[tuple[str, bool]]:
        """What the scores mean, and whether each sentence is a warning."""
        if failure := self.failure():
            return [(failure, True)]
        if not self.held_out:
            return [("No pair was held out, so the model has no score. --leave-one-out measures one.", False)]
        before, after = _means(self.held_out)
        what = "Leave-one-out" if self.leave_one_out else "Held-out" if self.trained else "On simulated frames, the"
        texts = [(f"{what} PSNR: {after:.2f} dB, {after - before:+.2f} dB over the input ({before:.2f} dB).", False)]
        if worse := [fold for fold in self.held_out if fold.psnr["restored"] < fold.psnr["input"]]:
            exposure = all(fold.psnr_after_gain["restored"] > fold.psnr_after_gain["input"] for fold in worse)
            cause = "Their exposure or white balance differs from the others'; lock both." if exposure else "Add pairs."
            texts.append((f"These held-out pairs got worse: {', '.join(fold.name for fold in worse)}. {cause}", True))
        return texts

    def write_report(self, path: Path, name: str, folder: Path, device: Device) -> None:
        report, count = Report(f"Adaptation: {name}"), len(self.trained)
        for text, warning in self.verdict():
            report.text(text, warning=warning)
        real = f"{count} real pair{'s' * (count > 1)} and on simulated ones"
        report.text(f"Calibrated and trained on {real}." if count else "Trained on simulated frames alone.")
        for unused, reason in self.rejected.items():
            report.text(f"Pair {unused} is not used: {reason}.", warning=True)
        for label, page in (("The calibration", "camera.html"), ("The training", "training/report.html")):
            if (folder / page).exists():
                report.link(label, Path(os.path.relpath(folder / page, path.parent)))
        if self.held_out:
            report.heading(f"{'Leave-one-out' if self.leave_one_out else 'Held-out'} PSNR, dB")
            report.text("Each row's pair had no part in making the camera, the network or the affine colour fit.")
            report.table(*score_table(self.held_out))
            report.text(
                "After the best gain for each channel of each image, which discounts exposure and white balance:"
            )
            report.table(*score_table(self.held_out, after_gain=True))
        report.heading(
            "Held-out pairs" if self.held_out else "A training pair, which looks better than a new photo will"
        )
        restorer, outputs = ready(self.model, device), {fold.name: fold.output for fold in self.held_out}
        for pair in [pair for pair in self.pairs if pair.name in outputs] or self.trained[:1]:
            (degraded, clean), output = pair.tensors(), outputs.get(pair.name)
            restored = read_image(output) if output else restore_frames(restorer, degraded[None].to(restorer.device))[0]
            images = {f"{pair.name}: degraded": degraded, "restored": restored, "clean": clean}
            report.images(images, restorer.info.input_space)
        report.write(path, by="adapt")
