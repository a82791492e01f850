"""``udctool psf``: making a PSF file, and a picture of it on a log scale."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udctoolbox.camera.panels import LAYOUTS, display_psf
from udctoolbox.camera.psf import energy_radius, fuse_brackets, make_psf
from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike, atomic_path, check_output
from udctoolbox.errors import InputError
from udctoolbox.io.colour import convert
from udctoolbox.io.images import list_images, read_image
from udctoolbox.reports.page import new_figure

_DECADES = 6


def psf(
    source: PathLike,
    output: PathLike | None = None,
    *,
    exposures: Sequence[float] | None = None,
    input_space: str | None = None,
    size: int = 257,
    **optics: Any,
) -> np.ndarray:
    """A PSF (H, W, C) that sums to 1, from a layout's name, a mask image, a measured .npy file or a folder of shots.

    ``optics`` are ``display_psf``'s arguments. With ``output``, a .npy name, the PSF and its picture are saved.
    """
    path = Path(source)
    if output is not None:
        output = check_output(output, ".npy")
        if path.resolve() in (output.resolve(), picture_path(output).resolve(), *output.resolve().parents):
            raise InputError(f"The output would overwrite {source}, or lie among its shots. Choose another name.")
    if path.is_dir() and str(source) not in LAYOUTS:
        if not (files := list_images(path)):
            raise InputError(f"{path} holds no shots of a point source.")
        if input_space is None:
            note("Taking the shots to be linear; --input-space overrides that.")
        shots = [convert(read_image(file), input_space or "linear", "linear") for file in files]
        array = fuse_brackets(shots, exposures, size)
    elif path.suffix.lower() == ".npy":
        array = make_psf(path).movedim(2, -1).numpy()
        array = array[0, 0] if array.shape[:2] == (1, 1) else array
    else:
        array = display_psf(str(source), size=size, **optics)
    if output is not None:
        with atomic_path(output) as partial, partial.open("wb") as file:
            np.save(file, array)
        grid = make_psf(array)
        _draw(grid[grid.shape[0] // 2, grid.shape[1] // 2], picture_path(output))
    return array


def picture_path(output: PathLike) -> Path:
    """Where a PSF's picture goes. A plain ``.png`` would often be the mask's own name."""
    return Path(output).with_suffix(".preview.png")


def log_view(kernel: Tensor) -> Tensor:
    """A PSF (C, H, W) as RGB in which each sixth of the brightness range is a factor of ten."""
    view = 1 + (kernel / kernel.max()).clamp(min=10**-_DECADES).log10() / _DECADES
    return view if len(view) == 3 else view.mean(0).expand(3, -1, -1)


def _draw(kernel: Tensor, path: Path) -> None:
    from matplotlib.patches import Circle

    figure, (picture, *curves) = new_figure(3, height=4)
    channels, height, width = kernel.shape
    extent = (-(width // 2) - 0.5, width - width // 2 - 0.5, height - height // 2 - 0.5, -(height // 2) - 0.5)
    picture.imshow(log_view(kernel).permute(1, 2, 0).clamp(0, 1).numpy(), extent=extent)
    for share, style in ((0.5, "-"), (0.9, "--")):
        radius = energy_radius(kernel, share)
        label = f"{share:.0%} of the light within {radius:.0f} px"
        picture.add_patch(Circle((0, 0), radius, fill=False, color="orange", linestyle=style, label=label))
    picture.set(title=f"PSF, log scale over {_DECADES} decades", xlabel="pixels")
    picture.legend(loc="lower center", fontsize=8)
    colours = ("red", "green", "blue") if channels == 3 else (None,) * channels
    for plot, direction, axis in zip(curves, ("Horizontal", "Vertical"), (1, 2), strict=True):
        length = max(1024, 4 * max(height, width))
        for line, colour in zip(torch.fft.rfft(kernel.sum(axis), length).abs(), colours, strict=True):
            plot.plot(torch.fft.rfftfreq(length), line, color=colour, linewidth=1)
        plot.set(title=f"{direction} MTF", xlabel="cycles per pixel", xlim=(0, 0.5), ylim=(0, 1.02))
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
