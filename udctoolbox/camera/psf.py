"""Point spread functions from files, from optics and from bracketed shots."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.panels import display_psf
from udctoolbox.errors import InputError
from udctoolbox.registry import check_arguments

MAX_VALUES = 400_000_000
_SATURATED, _RELIABLE = 0.95, 0.03


def make_psf(psf: Any) -> Tensor:
    """A checked grid (rows, columns, C, H, W) of PSFs that sum to 1, from anything that ``PSFBlur`` takes."""
    if isinstance(psf, Mapping):
        if psf.keys() == {"shape"}:  # from a model file, whose weights will fill it
            return torch.empty(psf["shape"])
        check_arguments(display_psf, psf, "psf")
        psf = display_psf(**psf)
    name = psf if isinstance(psf, str | Path) else "The PSF"
    try:
        array = np.lib.format.open_memmap(psf, "r") if isinstance(psf, str | Path) else np.asarray(psf)
    except OSError as error:
        raise InputError(f"Cannot read the PSF {name}: {error.strerror}.") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{name} is cut short, or not a .npy array of numbers.") from error
    laid_out = array.ndim == 2 or (array.ndim in (3, 5) and array.shape[-1] <= 4)
    if not (laid_out and 0 < array.size <= MAX_VALUES and array.dtype.kind in "fiub"):
        raise InputError(
            f"{name} holds {array.dtype} of shape {array.shape}. A PSF is (H, W), (H, W, C) or "
            f"(rows, columns, H, W, C) real numbers, with at most 4 channels and {MAX_VALUES:,} values."
        )
    psf = torch.from_numpy(np.atleast_3d(np.array(array, np.float64))).movedim(-1, -3)
    if not psf.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values.")
    energy, negative = psf.sum((-2, -1), keepdim=True), -psf.clamp(max=0).sum((-2, -1), keepdim=True)
    if (negative > 0.05 * energy).any() and negative.any():  # a little is noise, left by subtracting a dark frame
        raise InputError(f"{name} has negative energy. Check its sign, and the black level that was subtracted.")
    if not energy.all():
        raise InputError(f"{name} has a channel without any energy.")
    return (psf / energy).float().reshape(*(psf.shape[:-3] or (1, 1)), *psf.shape[-3:]).contiguous()


def fuse_brackets(shots: Sequence[Tensor], exposures: Sequence[float] | None = None, size: int = 257) -> np.ndarray:
    """One PSF (size, size, C) from linear shots (C, H, W) of a point source, centred on its peak.

    A pixel's radiance is the sum of its values over the sum of the exposures, in the shots where it is not saturated.
    Without ``exposures``, their ratios come from the pixels that two shots both expose well.
    """
    if len({shot.shape for shot in shots}) != 1:
        raise InputError("The shots differ in size.")
    if exposures is not None and (len(exposures) != len(shots) or not min(exposures) > 0):
        raise InputError(f"Give a positive exposure for each of the {len(shots)} shots, in the order of their names.")
    stack = torch.stack(list(shots))
    if (stack == stack.max()).sum() > 4 and stack.max() > 0:  # a flat top marks the white level, as of 12-bit data
        stack = stack / stack.max()
    usable = stack < _SATURATED
    if not usable.any(0).all():
        raise InputError("The source is saturated in every shot. Add a shorter exposure.")
    border = torch.cat([stack[..., (0, -1), :].flatten(2), stack[..., (0, -1)].flatten(2)], 2)
    black = border.median(2).values.amin(0)  # of the shortest shot, whose border has the least of the PSF's tail
    light = stack - black[:, None, None]
    times = torch.tensor(exposures) if exposures is not None else _estimate_exposures(light, usable)
    radiance = (light * usable).sum(0) / (times.view(-1, 1, 1, 1) * usable).sum(0)
    row, column = divmod(int(radiance.sum(0).argmax()), radiance.shape[2])
    window = F.pad(radiance, (size // 2, size, size // 2, size))[:, row : row + size, column : column + size]
    return make_psf(window.permute(1, 2, 0))[0, 0].permute(1, 2, 0).numpy()


def _estimate_exposures(light: Tensor, usable: Tensor) -> Tensor:
    times = torch.ones(len(light))
    for short, long in pairwise(light.sum((1, 2, 3)).argsort().tolist()):
        both = usable[short] & usable[long] & (light[short] > _RELIABLE)
        if both.sum() < 3:
            raise InputError("The shots overlap too little to tell their exposures. Give them with --exposures.")
        times[long] = times[short] * light[long][both].sum() / light[short][both].sum()
    return times


def energy_radius(psf: Tensor, share: float) -> float:
    """The radius in pixels around the centre of a PSF (C, H, W) that holds this share of its light."""
    y, x = (torch.arange(side).float() - side // 2 for side in psf.shape[1:])
    radii, order = torch.hypot(y[:, None], x).flatten().sort()
    enclosed = psf.mean(0).flatten()[order].double().cumsum(0)
    return radii[(enclosed >= share * enclosed[-1]).int().argmax()].item()
