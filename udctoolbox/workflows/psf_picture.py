"""The picture of a PSF: on a log scale, where it is more than a dot, and its MTF."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from udctoolbox.camera.psf import PSF, energy_radius
from udctoolbox.core.files import atomic_path
from udctoolbox.reports.page import new_figure

_DECADES = 6


def log_view(kernel: Tensor) -> Tensor:
    """A PSF (C, H, W) as RGB in which each sixth of the brightness range is a factor of ten."""
    view = 1 + (kernel / kernel.max()).clamp(min=10**-_DECADES).log10() / _DECADES
    return view if len(view) == 3 else view.mean(0).expand(3, -1, -1)


def draw(psf: PSF, path: Path) -> None:
    """Save the picture of a PSF, or of the middle one of a grid."""
    from matplotlib.patches import Circle

    rows, columns, channels, height, width = psf.window.shape
    kernel = psf.window[rows // 2, columns // 2]
    figure, (picture, *curves) = new_figure(3, height=4)
    extent = (-(width // 2) - 0.5, width - width // 2 - 0.5, height - height // 2 - 0.5, -(height // 2) - 0.5)
    picture.imshow(log_view(kernel).permute(1, 2, 0).clamp(0, 1).numpy(), extent=extent)
    for share, style in ((0.5, "-"), (0.9, "--")):
        radius = energy_radius(kernel / psf.transmission[:, None, None], share)
        if radius is not None and psf.far is not None and radius > min(height, width) / 2:
            radius = None  # the circle would leave the window, and miss the far light inside it
        label = f"{share:.0%} of the light " + (
            "needs a larger window" if radius is None else f"within {radius:.0f} px"
        )
        picture.add_patch(Circle((0, 0), radius or 0, fill=False, color="orange", linestyle=style, label=label))
    picture.set(title=f"PSF, log scale over {_DECADES} decades", xlabel="pixels")
    picture.legend(loc="lower center", fontsize=8)
    colours = ("red", "green", "blue") if channels == 3 else (None,) * channels
    mtf = replace(psf, window=kernel[None, None]).mtf()
    frequencies = torch.fft.rfftfreq(mtf.shape[1])
    for plot, direction, lines in zip(curves, ("Horizontal", "Vertical"), (mtf[:, 0], mtf[:, :, 0]), strict=True):
        for line, colour in zip(lines, colours, strict=True):
            plot.plot(frequencies, line[: len(frequencies)], color=colour, linewidth=1)
        plot.set(title=f"{direction} MTF", xlabel="cycles per pixel", xlim=(0, 0.5), ylim=(0, 1.02))
    with atomic_path(path, by="psf") as partial:
        figure.savefig(partial, dpi=110)
