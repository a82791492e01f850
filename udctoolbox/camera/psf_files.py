"""Reading and writing PSFs, and fusing one from bracketed shots.

A PSF file is a .npy array. For a display's PSF, further arrays follow it in the same file, as repeated calls of
``numpy.save`` write them: a marker, the light in the window, the transmission, the far light and its spacing.
``numpy.load`` reads only the first.
"""

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.panels import panel_psf
from udctoolbox.camera.psf import PSF
from udctoolbox.errors import InputError
from udctoolbox.registry import check_arguments

MAX_VALUES = 400_000_000
_MARKER = np.array(b"udctoolbox panel 1")
_SATURATED, _RELIABLE = 0.95, 0.03


def make_psf(psf: Any, *, as_stored: bool = False) -> PSF:
    """A checked PSF from a .npy file, an array, or the arguments of ``panel_psf``.

    A measured PSF's unit is arbitrary, so each kernel is scaled to sum to 1, unless it is to be used ``as_stored``.
    """
    if isinstance(psf, PSF):
        return psf
    if isinstance(psf, Mapping):
        check_arguments(panel_psf, psf, "psf")
        return panel_psf(**psf)
    name = psf if isinstance(psf, str | Path) else "The PSF"
    try:
        array, light = _read(psf) if isinstance(psf, str | Path) else (np.asarray(psf), [])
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
    kernels = torch.from_numpy(np.atleast_3d(np.array(array, np.float64))).movedim(-1, -3)
    kernels = kernels.reshape(*(kernels.shape[:-3] or (1, 1)), *kernels.shape[-3:])
    if not kernels.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values.")
    energy, negative = kernels.sum((3, 4), keepdim=True), -kernels.clamp(max=0).sum((3, 4), keepdim=True)
    if (negative > 0.05 * energy).any() and negative.any():  # a little is noise, left by subtracting a dark frame
        raise InputError(f"{name} has negative energy. Check its sign, and the black level that was subtracted.")
    if not energy.all():
        raise InputError(f"{name} has a channel without any energy.")
    window = (kernels if as_stored else kernels / energy).float().contiguous()
    if light and not as_stored:
        return PSF(window * light[0][:, None, None], *light[1:])
    return PSF(window, energy.mean((0, 1)).flatten().float() if as_stored else torch.ones(window.shape[2]))


def _read(path: str | Path) -> tuple[np.ndarray, list[Tensor]]:
    array = np.lib.format.open_memmap(path, "r")
    with Path(path).open("rb") as file:
        file.seek(array.offset + array.nbytes)
        if _MARKER.tobytes() not in file.peek(256)[:256]:
            return array, []
        np.load(file)
        return array, [torch.from_numpy(np.load(file)) for _ in range(4)]


def write_psf(file: BinaryIO, psf: PSF) -> None:
    """Write the window, and after it whatever else is known of the light."""
    arrays = [psf.array()]
    if psf.far is not None and psf.spacing is not None:
        light = (psf.within * psf.transmission, psf.transmission, psf.far, psf.spacing)
        arrays += [_MARKER, *(part.numpy() for part in light)]
    for array in arrays:
        buffer = io.BytesIO()
        np.save(buffer, array)  # straight to a file, numpy reports a full disk without its error number
        file.write(buffer.getbuffer())


def fuse_brackets(shots: Sequence[Tensor], exposures: Sequence[float] | None = None, size: int = 257) -> PSF:
    """One PSF of this size from linear shots (C, H, W) of a point source, centred on its peak.

    A pixel's radiance is the sum of its values over the sum of the exposures, in the shots where it is not saturated.
    Without ``exposures``, their ratios come from the pixels that two shots both expose well.
    """
    if len({shot.shape for shot in shots}) != 1:
        raise InputError("The shots differ in size.")
    if exposures is not None and (len(exposures) != len(shots) or not min(exposures) > 0):
        raise InputError(f"Give a positive exposure for each of the {len(shots)} shots, in the order of their names.")
    stack = torch.stack(list(shots))
    if (stack == stack.max()).any(
        1
    ).sum() > 4 and stack.max() > 0:  # a flat top marks the white level, as of 12-bit data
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
    return make_psf(window.permute(1, 2, 0))


def _estimate_exposures(light: Tensor, usable: Tensor) -> Tensor:
    times = torch.ones(len(light))
    for short, long in pairwise(light.sum((1, 2, 3)).argsort().tolist()):
        both = usable[short] & usable[long] & (light[short] > _RELIABLE)
        if both.sum() < 3:
            raise InputError("The shots overlap too little to tell their exposures. Give them with --exposures.")
        times[long] = times[short] * light[long][both].sum() / light[short][both].sum()
    return times
