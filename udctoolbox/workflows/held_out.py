"""Scoring an adapted model, judging it, and the page that shows the outcome."""

import os
from collections.abc import Iterator, Sequence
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
from udctoolbox.reports.page import SIMULATED, Report, Tone, Verdict, command_line, counted, named
from udctoolbox.reports.pictures import Picture, Scene, Version
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wiener import Wiener
from udctoolbox.zoo.loading import ModelLike

_MOST_COLOUR_PAIRS, _SIMULATED_PAIRS = 8, 2
_SIMPLER = ("colour fit", "Wiener")
_PAGES = {"camera.html": "The calibration of the camera", "training/report.html": "The training of the network"}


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
        pairs.append(Pair(name, degraded, clean, simulated=True))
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


def _simpler_and_better(scores: Sequence[HeldOut]) -> list[str]:
    """The baselines whose mean PSNR is above the model's, each with that mean."""
    means = {method: fmean(score.psnr[method] for score in scores) for first in scores[:1] for method in first.psnr}
    return [f"{key} ({means[key]:.2f} dB)" for key in _SIMPLER if key in means and means[key] > means["restored"]]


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
        """Write the page for the model file ``name`` beside it, which was made in the work dir ``folder``."""
        report = Report(f"Adaptation: {name}", self._opening(path.with_name(name)))
        if self.held_out:
            report.heading("Held-out pairs")
        else:
            report.heading("A training pair")
            report.text("The model has seen this pair, so it looks better than a new photo will.")
        report.viewer(self._scenes(device), len(self.held_out) or 1)
        if self.held_out:
            report.heading(f"{'Leave-one-out' if self.leave_one_out else 'Held-out'} PSNR (dB)")
            text = "No pair here had a part in making the model that restores it."
            text += " The colour fit is an affine map of colours, fitted to the training pairs." * bool(self.trained)
            report.text(f"{text} Wiener is the calibrated camera's inverse, without a network.")
            report.table(*score_table(self.held_out))
            report.text("Gain-matched PSNR first gives each channel its best gain, which discounts exposure:")
            report.table(*score_table(self.held_out, after_gain=True))
        if self.rejected:
            report.heading("Pairs that were not used")
            report.table(["Pair", "Reason"], self.rejected.items())
        report.heading("The steps of this job")
        for page, label in _PAGES.items():
            if (folder / page).exists():
                report.link(label, Path(os.path.relpath(folder / page, path.parent)))
        report.write(path, by="adapt")

    def _opening(self, model: Path) -> Verdict:
        simulated, sentences = any(pair.simulated for pair in self.pairs), self.verdict()
        reasons, warnings = ([text for text, warns in sentences if warns == kind] for kind in (False, True))
        if better := _simpler_and_better(self.held_out):
            warnings.append(f"A simpler method scores higher: {named(better)}. More training or more pairs may help.")
        tone: Tone = "doubtful" if warnings else "good"
        pairs = counted(len(self.trained), "simulated pair" if simulated else "real pair")
        frames = "frames that were simulated with the calibrated camera"
        reasons.append(f"It was trained on {f'{pairs}, and on ' * bool(self.trained)}{frames}.")
        warnings += [SIMULATED] * simulated
        warnings += [f"These pairs were not used: {named(self.rejected)}."] * bool(self.rejected)
        if self.failure():
            headline = "The model is worse than no restoration, so it was not saved."
            if not self.trained:
                return Verdict("bad", headline, reasons, warnings, "Run the command again with more --minutes.")
            next_step = "Check the pairs, and run the command again without the faulty ones, or with more --minutes."
            return Verdict("bad", headline, reasons, warnings, next_step, command_line("check", "YOUR_PAIRS"))
        if not self.held_out:
            tone, headline = "neutral", "The model is ready, but it has not been scored on unseen pairs."
        elif (gain := _means(self.held_out)[1] - _means(self.held_out)[0]) > 0:
            headline = f"The model is ready. It improves unseen {'simulated ' * simulated}pairs by {gain:.2f} dB."
        else:
            tone, headline = "doubtful", "The model is ready, but it does not improve unseen pairs on average."
        command = command_line("restore", model, "YOUR_PHOTOS", "-o", "restored", "--report")
        return Verdict(tone, headline, reasons, warnings, "Restore your photos, and look at the results:", command)

    def _scenes(self, device: Device) -> Iterator[Scene]:
        restorer, folds = ready(self.model, device), {fold.name: fold for fold in self.held_out}
        for pair in [pair for pair in self.pairs if pair.name in folds] or self.trained[:1]:
            (degraded, clean), fold = pair.tensors(), folds.get(pair.name)
            if fold and fold.output:
                restored = read_image(fold.output)
            else:
                restored = restore_frames(restorer, degraded[None].to(restorer.device))[0]
            scores = {method: f"PSNR {value:.2f} dB" for method, value in fold.psnr.items()} if fold else {}
            upright, space = pair.degraded.header().geometry.from_sensor, restorer.info.input_space
            images = {"input": degraded, "restored": restored, "clean": clean}
            versions = [Version(k, Picture.of(upright(i), space), scores.get(k, "")) for k, i in images.items()]
            yield Scene(pair.name, versions)
