"""The page that shows a calibration: whether the camera fits its pairs, and what was fitted."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from udctoolbox.calibration.camera import Findings, Score
from udctoolbox.calibration.noise import flat_residual, noise_by_level
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.core.files import PathLike
from udctoolbox.layers.grids import wrap
from udctoolbox.reports.page import SIMULATED, Report, Tone, Verdict, command_line, counted, named
from udctoolbox.reports.pictures import Picture, Scene, Version
from udctoolbox.reports.plots import channel_styles, draw_channels, draw_map, draw_psf, log_ticks, new_plot
from udctoolbox.training.workdir import is_part_of_adapt

_RESIDUAL_GAIN, _SHOWN, _SHOWN_PIXELS = 10, 3, 7_000_000
_GOOD_DB, _NEAR_NOISE_DB = 30.0, 3.0  # a good fit reaches the first, or comes within the second of the noise's PSNR
_OVERFIT_DB, _HARMLESS_DB = 5.0, 35.0  # held-out pixels may trail fitted ones by the first, or else reach the second
_CHANCE_DB = 1.0  # by which a camera that is merely a gain may trail the best gain
_ENOUGH_PIXELS = 200  # to measure the noise at one signal level


class _Shown(NamedTuple):
    """A pair with its noise-free prediction, each (C, H, W), and the pixels that count (1, H, W)."""

    name: str
    degraded: Tensor
    clean: Tensor
    predicted: Tensor
    valid: Tensor


def score_table(findings: Findings) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of scores."""
    header = ["Pair", "Fitted pixels (dB)", "Held-out pixels (dB)", "A gain alone (dB)", "Exposure by channel"]
    rows = [
        [
            name,
            f"{score.fitted:.2f}",
            f"{score.held_out:.2f}",
            f"{score.gain_alone:.2f}",
            " ".join(f"{gain:.3f}" for gain in findings.gains[name]),
        ]
        for name, score in findings.scores.items()
    ]
    return header, rows


def fault(score: Score, noise_db: float) -> str | None:
    """Why a pair's scores show a poor fit, if they do. Well-aligned real pairs score 34 to 45 dB."""
    held_out = f"its held-out pixels score {score.held_out:.1f} dB"
    if score.held_out < score.gain_alone - _CHANCE_DB:
        return f"{held_out}, less than with a gain alone ({score.gain_alone:.1f} dB)"
    if score.held_out < min(score.fitted - _OVERFIT_DB, _HARMLESS_DB):
        return f"{held_out} and its fitted pixels {score.fitted:.1f} dB, so the fit does not carry over to new pixels"
    good = min(_GOOD_DB, noise_db - _NEAR_NOISE_DB)
    return f"{held_out}, and a good fit reaches {good:.0f} dB" if score.held_out < good else None


def judge(findings: Findings, noise_db: float, path: Path, data: PathLike, options: Sequence[str]) -> Verdict:
    """``noise_db`` is what a perfect fit would score. ``path`` is the report's, and the rest chose the pairs."""
    scores = findings.scores
    faults = {name: reason for name, score in scores.items() if (reason := fault(score, noise_db))}
    held_out = fmean(score.held_out for score in scores.values())
    gain_alone = fmean(score.gain_alone for score in scores.values())
    reasons = [
        f"On pixels that were held out of the fit, the camera predicts the degraded images at {held_out:.1f} dB on "
        f"average. A gain for each channel, without blur or haze, scores {gain_alone:.1f} dB, and noise limits any "
        f"prediction to about {noise_db:.0f} dB."
    ]
    warnings = [f"Pair {name} fits poorly: {reason}." for name, reason in faults.items()]
    warnings += [f"These pairs could not be used: {named(findings.rejected)}."] * bool(findings.rejected)
    warnings += [SIMULATED] * any(pair.simulated for pair in findings.pairs.values())
    if len(findings.fitted) == 1:
        warnings.append("One pair cannot separate the camera's effects from its scene. Three or more are safer.")

    tone: Tone
    if not faults:
        tone, headline = "good", "The fit is good."
        step = "Train a restorer for this camera:"
        command = command_line("adapt", data, *options, "-o", path.with_name(f"{path.stem}-restorer.safetensors"))
    elif 2 * len(faults) < len(scores):
        tone, headline = "doubtful", f"The fit is good on most pairs, but poor on {len(faults)} of {len(scores)}."
        step = "Look for motion or changed light in the residuals below, and calibrate again without those pairs:"
        again = [*options, *(f"--exclude={name}" for name in faults)]
        command = command_line("calibrate", data, *again, "-o", path.with_name(f"{path.stem}-2.safetensors"))
    else:
        tone, headline = "bad", "The fit is poor. Do not rely on this camera."
        step = (
            "The usual causes are too few pairs, motion, changed light, and the phone's own processing. Take more "
            "pairs of still, detailed scenes from a tripod, with locked exposure. This checks the ones that you have:"
        )
        command = command_line("check", data)
    if is_part_of_adapt(path) and tone != "bad":
        step, command = "This calibration is one step of adapt. Read that command's page, beside its model.", ""
        step += " If a poor pair's residuals show motion, run adapt again with --exclude and its name." * bool(faults)
    return Verdict(tone, headline, reasons, warnings, step, command)


@torch.no_grad()
def write_report(path: Path, camera: Camera, findings: Findings, data: PathLike, options: Sequence[str]) -> Verdict:
    """Write the report, with pictures of the pair that fits worst and of the first others."""
    optics, space, shown = camera.optics, camera.info.input_space, list(_shown(camera, findings))
    report = Report(f"Calibration: {path.stem}", judge(findings, _noise_db(camera.sensor, shown), path, data, options))
    report.heading("Scores")
    report.text(
        "Each score is the PSNR of the camera's noise-free prediction against the degraded image. "
        "One block in 25 of each pair is held out of the fit. A new scene scores lower than those blocks do."
    )
    report.table(*score_table(findings))
    if findings.rejected:
        report.table(["Pair", "Why it was not fitted"], findings.rejected.items())
    if findings.changed:
        report.table(["Pair", "Correction"], findings.changed.items(), fold="What alignment corrected")
    report.heading("Residuals")
    report.text(
        "The prediction should look like the degraded image without its noise, and their difference should be grey. "
        "Outlines in the difference point to motion, and broad patches to changed light. The worst pair is first."
    )
    report.viewer((_scene(pair, space) for pair in shown), len(findings.fitted))
    report.heading("The camera")
    (height, width), (down, right) = optics.frame_size, findings.offset
    tone_curve = " Its tone curve has a gamma of {:.2f} and a shoulder of {:.2f}."
    report.text(
        f"It was fitted to {counted(len(findings.fitted), 'pair')} of {width}x{height} pixels, taken to be "
        f"{'sRGB' if space == 'srgb' else space}. The peak of its PSF is at x = {right:z.1f} px, y = {down:z.1f} px."
        + (tone_curve.format(*optics.tone) if optics.tone else "")
    )
    _plot_psf(report, optics)
    _plot_mtf(report, optics)
    _plot_fields(report, optics)
    _plot_noise(report, camera.sensor, shown)
    report.write(path, by="calibrate")
    return report.verdict


def _shown(camera: Camera, findings: Findings) -> Iterator[_Shown]:
    scores, (height, width) = findings.scores, camera.optics.frame_size
    names = list(dict.fromkeys([min(scores, key=lambda name: scores[name].held_out), *scores]))
    for name in names[: max(1, min(_SHOWN, _SHOWN_PIXELS // (height * width)))]:
        (degraded, clean), valid = findings.pairs[name].tensors(), findings.pairs[name].valid()
        predicted = findings.predict(camera.optics, name, clean[None])[0].clamp(0, camera.sensor.peak)
        mask = torch.ones(height, width, dtype=torch.bool) if valid is None else torch.from_numpy(valid)
        yield _Shown(name, degraded, clean, predicted, mask[None])


def _noise_db(sensor: FittedNoise, shown: Sequence[_Shown]) -> float:
    """The PSNR of the modelled noise in these pairs."""
    variance = fmean(sensor.variance(pair.predicted[None, :, ::4, ::4]).mean().item() for pair in shown)
    return -10 * math.log10(max((variance + _rounding_variance(sensor)) / sensor.peak**2, 1e-10))


def _rounding_variance(sensor: FittedNoise) -> float:
    return 1 / (12 * sensor.levels**2) if sensor.levels else 0


def _scene(pair: _Shown, space: str) -> Scene:
    residual = 0.5 + _RESIDUAL_GAIN * (pair.degraded - pair.predicted) * pair.valid
    versions = [Version(name, Picture.of(getattr(pair, name), space)) for name in ("degraded", "predicted")]
    return Scene(pair.name, [*versions, Version(f"difference, times {_RESIDUAL_GAIN}", Picture.of(residual))])


def _plot_psf(report: Report, optics: FittedOptics) -> None:
    haze, core = optics.haze(), optics.core[0]
    rows, columns = (n // 2 for n in haze.size)
    kernel = haze.kernel.roll((rows, columns), (1, 2))[:, : 2 * rows + 1, : 2 * columns + 1]
    draw_psf(axes := new_plot(), core, decades=3)
    report.plot(axes, "The core of the PSF", "It blurs fine detail. A tint shows where the colour channels differ.")
    draw_psf(axes := new_plot(), kernel, decades=4, step_px=optics.cell)
    report.plot(axes, "The wide part of the PSF", "It spreads haze across the frame, and flare around lamps.")

    parts = ((core, 1), (kernel * haze.shading.mean((1, 2), keepdim=True), optics.cell))
    radii = torch.logspace(0, torch.tensor(rows * optics.cell).log10().item(), 60)
    within = torch.zeros(optics.channels, len(radii))
    for part, step in parts:
        down, right = ((torch.arange(n) - n // 2) * float(step) for n in part.shape[1:])
        within += part.flatten(1) @ (torch.hypot(down[:, None], right).flatten()[:, None] <= radii).float()
    axes = new_plot(xlabel="radius (px)", ylabel="share of the clean light", xscale="log")
    draw_channels(axes, radii, within * optics.cell_gain().mean((0, 2, 3))[:, None])
    log_ticks(axes.xaxis)
    report.plot(axes, "Encircled energy", "How much of a point's light arrives within each radius.")


def _plot_mtf(report: Report, optics: FittedOptics) -> None:
    haze = optics.haze()
    kernel = haze.kernel * haze.shading.mean((1, 2), keepdim=True)
    core = wrap(optics.core[0], (haze.period[0] * optics.cell, haze.period[1] * optics.cell))
    captions = {
        "Horizontal": "The contrast that is left at each frequency, relative to the clean camera's.",
        "Vertical": "At frequencies that the clean images lack, neither curve is a measurement.",
    }
    for across, (direction, caption) in enumerate(captions.items(), 1):
        transfer, smooth = torch.fft.rfft(core.sum(across)), torch.fft.rfft(kernel.sum(across))
        cell_blur = torch.linspace(0, 0.5, smooth.shape[1]).sinc() ** 3
        transfer[:, : smooth.shape[1]] += smooth * cell_blur
        frequency, mtf = torch.linspace(0, 0.5, transfer.shape[1]), transfer.abs() / transfer[:, :1].abs()
        axes = new_plot(xlabel="frequency (cycles/px)", ylabel="MTF", xscale="log", ylim=(0, 1.1))
        draw_channels(axes, frequency[1:], mtf[:, 1:])
        log_ticks(axes.xaxis)
        report.plot(axes, f"{direction} MTF", caption)


def _plot_fields(report: Report, optics: FittedOptics) -> None:
    (height, width), gain = optics.frame_size, optics.cell_gain()[0]
    axes, extent = new_plot(xlabel="x (px)", ylabel="y (px)"), (0, width, height, 0)
    gain, offset = gain / gain.mean((1, 2), keepdim=True), 255 * optics.cell_black_level()[0]
    draw_map(axes, gain, (min(0.9, float(gain.min())), max(1.1, float(gain.max()))), "gain / its mean", extent)
    report.plot(axes, "Shading", "The gain across the frame, with the display's moire. A tint is a colour cast.")
    axes = new_plot(xlabel="x (px)", ylabel="y (px)")
    draw_map(axes, offset, (min(-2, float(offset.min())), max(2, float(offset.max()))), "offset (8-bit levels)", extent)
    report.plot(axes, "Black level and stray light", "Light that is added to every frame, whatever the scene.")


def _plot_noise(report: Report, sensor: FittedNoise, shown: Sequence[_Shown]) -> None:
    degraded, predicted, valid = (
        torch.stack([getattr(pair, part) for pair in shown]) for part in ("degraded", "predicted", "valid")
    )
    residual = flat_residual(degraded, predicted.where(valid, degraded), sensor.peak, valid)
    signal, variance, count = noise_by_level(sensor, predicted, *residual)
    levels, model = 255 * sensor.knots(), 255 * (sensor.curve + _rounding_variance(sensor)).sqrt()
    styles = channel_styles(len(signal))
    axes = new_plot(xlabel="signal (8-bit levels)", ylabel="standard deviation (8-bit levels)")
    for channel, style in enumerate(styles):
        measured, colour = count[channel] > _ENOUGH_PIXELS, style["color"]
        axes.plot(levels, model[channel].where(measured, torch.nan), **style)
        axes.plot(levels, model[channel], ":", color=colour, linewidth=1)
        axes.plot(255 * signal[channel, measured], 255 * variance[channel, measured].sqrt(), ".", color=colour)
    axes.plot([], [], ".", color="black", label="measured")
    axes.plot([], [], ":", color="black", label="extrapolated")
    axes.set_ylim(bottom=0)
    caption = "Lines are the noise model. They are dotted at levels of which the pairs above have too few pixels."
    report.plot(axes, "Noise against signal", caption)

    axes = new_plot(xlabel="position in the 2x2 Bayer block", ylabel="relative standard deviation")
    deviations = sensor.correlation.square().sum((1, 2, 3)).sqrt().view(-1, 4)
    for channel, style in enumerate(styles):
        places = [phase + (channel - (len(styles) - 1) / 2) / 5 for phase in range(4)]
        axes.bar(places, deviations[channel].tolist(), 0.2, **style)
    axes.set_xticks(range(4), ["top\nleft", "top\nright", "bottom\nleft", "bottom\nright"])
    hot = f"Besides the fixed defects, {float(sensor.hot_rate.sum()) / 4 * 1e6:.0f} pixels in a million are hot."
    report.plot(axes, "Noise by Bayer position", f"Demosaicing smooths the noise where it interpolates. {hot}")
