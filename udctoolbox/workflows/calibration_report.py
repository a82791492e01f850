"""The page that shows a calibration."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from udctoolbox.calibration.camera import Findings
from udctoolbox.calibration.noise import flat_residual, noise_by_level
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import wrap
from udctoolbox.reports.page import Report, new_figure, viewable

_RESIDUAL_GAIN, _SHOWN, _SHOWN_PIXELS = 10, 3, 7_000_000


def score_table(findings: Findings) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table of scores."""
    header = ["Pair", "Fitted pixels, dB", "Held-out pixels, dB", "A gain alone, dB", "The pair's gain"]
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


@torch.no_grad()
def write_report(path: Path, camera: Camera, findings: Findings) -> None:
    """Write the report, with pictures of the first pairs."""
    optics, sensor, space = camera.optics, camera.sensor, camera.info.input_space
    report = Report(f"Calibration of {path.stem}")
    (height, width), (down, right) = optics.frame_size, findings.offset
    report.text(
        f"Fitted to {len(findings.fitted)} of {len(findings.gains) + len(findings.rejected)} pairs of {width}x{height} "
        f"pixels, taken to be {space}. The PSF's peak lies {down:.1f} px down and {right:.1f} px right."
    )
    if optics.tone:
        report.text("The fitted tone curve has a gamma of {:.2f} and a shoulder of {:.2f}.".format(*optics.tone))
    for name, correction in findings.changed.items():
        report.text(f"Pair {name} was aligned: {correction}.")
    for name, reason in findings.rejected.items():
        report.text(f"Pair {name} is not fitted: {reason}.", warning=True)

    report.heading("Error on held-out data")
    report.text(
        "PSNR of the noise-free prediction against the real degraded frame, so the noise limits it. One block in 25 of "
        "each fitted pair is held out. Those blocks share their scene with the fit: expect less on a new scene."
    )
    report.table(*score_table(findings))
    report.heading("PSF and MTF")
    _draw_psf(report, optics)
    _draw_mtf(report, optics)
    report.heading("Shading and stray light")
    _draw_fields(report, optics)

    shown = list(findings.scores)[: max(1, min(_SHOWN, _SHOWN_PIXELS // (height * width)))]
    pairs = {name: findings.pairs[name].tensors() for name in shown}
    predicted = {
        name: findings.predict(optics, name, clean[None]).clamp(0, sensor.peak) for name, (_, clean) in pairs.items()
    }
    report.heading("Noise")
    _draw_noise(report, sensor, torch.stack([pair[0] for pair in pairs.values()]), torch.cat(list(predicted.values())))
    report.heading("Residuals")
    for name, (degraded, _) in pairs.items():
        residual = viewable(0.5 + _RESIDUAL_GAIN * (degraded - predicted[name][0]), "srgb")
        frames = {f"{name}: real": viewable(degraded, space), "predicted": viewable(predicted[name][0], space)}
        report.images({**frames, f"their difference, times {_RESIDUAL_GAIN}": residual})
    report.write(path, by="calibrate")


def _colours(channels: int) -> list[str]:
    return ["tab:red", "tab:green", "tab:blue"] if channels == 3 else [f"C{index}" for index in range(channels)]


def _picture(axes: Any, image: Tensor, title: str, reach: tuple[float, float] | None = None) -> None:
    extent = (-reach[1], reach[1], reach[0], -reach[0]) if reach else None
    axes.imshow(viewable(image, "srgb").permute(1, 2, 0).numpy(), extent=extent, interpolation="nearest")
    axes.set_title(title)
    if not reach:
        axes.set_axis_off()


def _decades(kernel: Tensor, count: int) -> Tensor:
    return 1 + (kernel.abs() / kernel.abs().max().clamp(min=1e-30) + 1e-12).log10() / count


def _draw_psf(report: Report, optics: FittedOptics) -> None:
    figure, (near, far, energy) = new_figure(3)
    haze, core = optics.haze(), optics.core[0]
    _picture(near, _decades(core, 3), "Core: magnitude over 3 decades", (optics.radius + 0.5,) * 2)
    rows, columns = (n // 2 for n in haze.size)
    kernel = haze.kernel.roll((rows, columns), (1, 2))[:, : 2 * rows + 1, : 2 * columns + 1]
    _picture(far, _decades(kernel, 4), "Haze: 4 decades", (rows * optics.cell, columns * optics.cell))
    parts = ((core, 1), (kernel * haze.shading.mean((1, 2), keepdim=True), optics.cell))
    radii = torch.logspace(0, torch.tensor(rows * optics.cell).log10().item(), 60)
    within = torch.zeros(optics.channels, len(radii))
    for part, step in parts:
        down, right = ((torch.arange(n) - n // 2) * float(step) for n in part.shape[1:])
        within += part.flatten(1) @ (torch.hypot(down[:, None], right).flatten()[:, None] <= radii).float()
    for line, colour in zip(within * optics.cell_gain().mean((0, 2, 3))[:, None], _colours(len(core)), strict=True):
        energy.semilogx(radii, line, color=colour)
    energy.set(title="Light within a radius", xlabel="radius, px", ylabel="share of the clean light")
    report.figure(figure, "The PSF, averaged over the frame. Its axes are in pixels.")


def _draw_mtf(report: Report, optics: FittedOptics) -> None:
    figure, axes = new_figure(2)
    haze = optics.haze()
    kernel = haze.kernel * haze.shading.mean((1, 2), keepdim=True)
    core = wrap(optics.core[0], (haze.period[0] * optics.cell, haze.period[1] * optics.cell))
    for plot, across, title in zip(axes, (1, 2), ("Horizontal MTF", "Vertical MTF"), strict=True):
        transfer, smooth = torch.fft.rfft(core.sum(across)), torch.fft.rfft(kernel.sum(across))
        cell_blur = torch.linspace(0, 0.5, smooth.shape[1]).sinc() ** 3
        transfer[:, : smooth.shape[1]] += smooth * cell_blur
        frequency = torch.linspace(0, 0.5, transfer.shape[1])
        for line, colour in zip(transfer.abs() / transfer[:, :1].abs(), _colours(len(core)), strict=True):
            plot.semilogx(frequency[1:], line[1:], color=colour)
        plot.set(title=title, xlabel="cycles a pixel", ylim=(0, 1.1))
    report.figure(figure, "Contrast against the clean camera's. Where that has none left, the fit has no evidence.")


def _draw_fields(report: Report, optics: FittedOptics) -> None:
    figure, (gain, stray) = new_figure(2)
    shading = optics.cell_gain()[0]
    relative = (shading / shading.mean((1, 2), keepdim=True)).log()
    _picture(gain, 0.5 + 2 * relative, "Gain: black to white is 0.78 to 1.28")
    _picture(stray, 0.5 + 255 / 16 * optics.cell_black_level()[0], "Black level and stray light: -8 to 8 of 255")
    report.figure(figure, "What depends on the position in the frame.")


def _draw_noise(report: Report, sensor: FittedNoise, degraded: Tensor, predicted: Tensor) -> None:
    figure, (curve, phases) = new_figure(2)
    signal, variance, count = noise_by_level(sensor, predicted, *flat_residual(degraded, predicted, sensor.peak))
    rounding = 1 / (12 * sensor.levels**2) if sensor.levels else 0
    deviations = sensor.correlation.square().sum((1, 2, 3)).sqrt().view(-1, 4)
    for channel, colour in enumerate(_colours(len(signal))):
        enough = count[channel] > 200
        curve.plot(255 * sensor.knots(), 255 * (sensor.curve[channel] + rounding).sqrt(), color=colour)
        curve.plot(255 * signal[channel, enough], 255 * variance[channel, enough].sqrt(), ".", color=colour)
        places = [phase + (channel - (len(signal) - 1) / 2) / 5 for phase in range(4)]
        phases.bar(places, deviations[channel].tolist(), 0.2, color=colour)
    curve.set(title="Noise: model and measured", xlabel="signal, 8-bit levels", ylabel="deviation, 8-bit levels")
    phases.set_xticks(range(4), ["top left", "top right", "bottom left", "bottom right"])
    phases.set(title="Relative deviation by position in a Bayer block")
    hot = float(sensor.hot_rate.sum()) / 4 * 1e6
    report.figure(
        figure, f"The sensor's noise. {hot:.0f} pixels in a million are hot at random, beside the fixed ones."
    )
