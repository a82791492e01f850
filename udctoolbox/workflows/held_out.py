"""Scoring an adapted model on a pair that it was made without, and the page that shows the outcome."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from udctoolbox.camera.model import camera_in
from udctoolbox.core.devices import Device
from udctoolbox.data.pairs import Pair
from udctoolbox.inference.images import ready, restore_frames
from udctoolbox.io.colour import with_best_gain
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import as_saved, read_image, to_pixels, to_tensor, write_frame
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.reports.page import Report
from udctoolbox.restorers.wiener import Wiener
from udctoolbox.zoo.loading import ModelLike

_MOST_COLOUR_PAIRS = 8


@dataclass(frozen=True)
class HeldOut:
    """PSNR in dB by method: ``input``, ``colour fit``, ``Wiener`` if there is a camera, and ``restored``."""

    name: str
    psnr: dict[str, float]
    psnr_after_gain: dict[str, float]
    """After the best gain for each channel of this image, which discounts exposure and white balance."""
    output: Path


def score_held_out(model: ModelLike, pair: Pair, training: Sequence[Pair], folder: Path, device: Device) -> HeldOut:
    """Score ``pair`` beside simpler methods fitted on ``training``, and save the restored image in ``folder``."""
    restorer = ready(model, device)
    pixels = pair.pixels()
    degraded, clean = (to_tensor(half, restorer.device) for half in pixels)
    images = {"input": degraded, "colour fit": _colour_fit(training, degraded)}
    if (camera := camera_in(restorer)) is not None:
        images["Wiener"] = restore_frames(Wiener(camera=camera), degraded[None])[0]
    images["restored"] = restore_frames(restorer, degraded[None])[0]
    dtype = pixels[1].dtype
    output = folder / f"{pair.name}{'.npy' if dtype.kind == 'f' else '.png'}"
    write_frame(output, Frame(to_pixels(images["restored"], dtype)))

    def psnr(image: Tensor) -> float:
        return PSNR()(as_saved(image.clamp(0, 1), dtype)[None], clean[None]).item()

    raw = {method: psnr(image) for method, image in images.items()}
    return HeldOut(
        pair.name, raw, {method: psnr(with_best_gain(image, clean)) for method, image in images.items()}, output
    )


def _colour_fit(training: Sequence[Pair], image: Tensor) -> Tensor:
    """The image under the affine colour map that best takes the training pairs from degraded to clean."""

    def with_ones(frame: Tensor) -> Tensor:
        return torch.cat([frame.flatten(1), torch.ones_like(frame[:1].flatten(1))]).double()

    gram, moments = torch.zeros(()), torch.zeros(())
    for pair in training[:_MOST_COLOUR_PAIRS]:
        degraded, clean = (with_ones(half) for half in pair.tensors())
        gram, moments = gram + degraded @ degraded.T, moments + clean[:-1] @ degraded.T
    return ((moments @ gram.pinverse()).to(image.device) @ with_ones(image)).float().view(image.shape)


def score_table(held_out: Sequence[HeldOut], *, after_gain: bool = False) -> tuple[list[str], list[list[str]]]:
    """The header and rows of a table of PSNRs, with their means."""
    scores = [fold.psnr_after_gain if after_gain else fold.psnr for fold in held_out]
    scores.append({method: fmean(row[method] for row in scores) for method in scores[0]})
    rows = zip([*(fold.name for fold in held_out), "Mean"], scores, strict=True)
    return ["Held-out pair", *scores[0]], [[name, *(f"{value:.2f}" for value in row.values())] for name, row in rows]


def verdict(held_out: Sequence[HeldOut]) -> list[tuple[str, bool]]:
    """What the scores mean, and whether each sentence is a warning."""
    if not held_out:
        return [("No pair was held out, so the model has no score. --leave-one-out measures one.", False)]
    after, before = (fmean(fold.psnr[method] for fold in held_out) for method in ("restored", "input"))
    texts = [(f"Leave-one-out PSNR: {after:.2f} dB, {after - before:+.2f} dB over the input ({before:.2f} dB).", False)]
    if worse := [fold for fold in held_out if fold.psnr["restored"] < fold.psnr["input"]]:
        exposure = all(fold.psnr_after_gain["restored"] > fold.psnr_after_gain["input"] for fold in worse)
        cause = "Their exposure or white balance differs from the others'; lock both." if exposure else "Add pairs."
        texts.append((f"These held-out pairs got worse: {', '.join(fold.name for fold in worse)}. {cause}", True))
    return texts


def write_report(
    path: Path,
    model: Path,
    pairs: Sequence[Pair],
    rejected: dict[str, str],
    held_out: Sequence[HeldOut],
    folder: Path,
    device: Device,
) -> None:
    restorer, report = ready(model, device), Report(f"Adaptation: {model.name}")
    report.text(f"Calibrated and trained on {len(pairs)} real pair{'s' * (len(pairs) > 1)} and on simulated ones.")
    for text, warning in (
        *((f"Pair {n} is not used: {why}.", True) for n, why in rejected.items()),
        *verdict(held_out),
    ):
        report.text(text, warning=warning)
    for label, page in (("The calibration", "camera.html"), ("The training", "training/report.html")):
        report.link(label, Path(os.path.relpath(folder / page, path.parent)))
    if held_out:
        report.heading("Leave-one-out PSNR, dB")
        report.text("Each row's camera, network and affine colour fit were made without its pair.")
        report.table(*score_table(held_out))
        report.text("After the best gain for each channel of each image, which discounts exposure and white balance:")
        report.table(*score_table(held_out, after_gain=True))
    report.heading("Held-out pairs" if held_out else "A training pair, which looks better than a new photo will")
    outputs = {fold.name: fold.output for fold in held_out}
    for pair in [pair for pair in pairs if pair.name in outputs] or pairs[:1]:
        degraded, clean = pair.tensors()
        if outputs:
            restored = read_image(outputs[pair.name])
        else:
            restored = restore_frames(restorer, degraded[None].to(restorer.device))[0]
        report.images(
            {f"{pair.name}: degraded": degraded, "restored": restored, "clean": clean}, restorer.info.input_space
        )
    report.write(path)
