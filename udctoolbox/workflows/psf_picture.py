"""The picture of a PSF: on a log scale, where it is more than a dot, and its MTF."""

from dataclasses import replace
from pathlib import Path

import torch

from udctoolbox.camera.psf import PSF, energy_radius
from udctoolbox.core.files import atomic_path
from udctoolbox.reports.plots import draw_channels, draw_psf, new_plots

_DECADES = 6


def draw(psf: PSF, path: Path) -> None:
    """Save the picture of a PSF, or of the middle one of a grid."""
    from matplotlib.patches import Circle

    rows, columns, _, height, width = psf.window.shape
    kernel = psf.window[rows // 2, columns // 2]
    picture, *curves = new_plots(3, scale=1.25)
    draw_psf(picture, kernel, _DECADES)
    for share, style in ((0.5, "-"), (0.9, "--")):
        radius = energy_radius(kernel / psf.transmission[:, None, None], share)
        if radius is not None and psf.far is not None and radius > min(height, width) / 2:
            radius = None  # the circle would leave the window, and miss the far light inside it
        label = f"{share:.0%} of the light " + (
            "needs a larger window" if radius is None else f"within {radius:.0f} px"
        )
        picture.add_patch(Circle((0, 0), radius or 0, fill=False, color="orange", linestyle=style, label=label))
    picture.set(title="Point spread function")
    picture.legend(loc="lower center", fontsize=8)
    mtf = replace(psf, window=kernel[None, None]).mtf()
    frequencies = torch.fft.rfftfreq(mtf.shape[1])
    for axes, direction, lines in zip(curves, ("Horizontal", "Vertical"), (mtf[:, 0], mtf[:, :, 0]), strict=True):
        draw_channels(axes, frequencies, lines[:, : len(frequencies)])
        axes.set(title=f"{direction} MTF", xlabel="frequency (cycles/px)", ylabel="MTF", xlim=(0, 0.5), ylim=(0, 1.02))
        axes.legend()
    with atomic_path(path, by="psf") as partial:
        picture.figure.savefig(partial, dpi=110)
