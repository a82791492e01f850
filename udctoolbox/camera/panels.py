"""Fourier optics: from a display's openings to the camera's PSF (Zhou et al., CVPR 2021)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from udctoolbox.errors import InputError, unknown
from udctoolbox.io.images import read_image

LAYOUTS = ("stripes", "pentile", "open")
MAX_PUPIL_SAMPLES = 4096
_LAYOUT_SAMPLES = 256


def display_psf(
    mask: Any,
    *,
    pitch_um: float = 168.0,
    open_ratio: float = 0.2072,
    threshold: float | None = None,
    aperture_mm: float = 4.0,
    focal_length_mm: float = 10.0,
    pixel_um: float = 2.0,
    wavelengths_nm: Sequence[float] = (610.0, 530.0, 470.0),
    size: int = 257,
) -> np.ndarray:
    """The PSF (size, size, wavelengths) of a lens behind a tiled mask, averaged over each pixel and summing to 1.

    ``mask`` is a built-in layout with this ``open_ratio``, an image file or an array; white is open, and
    ``threshold`` makes a photograph binary. ``pitch_um`` is the width that the mask covers on the display.
    The defaults are those of Yang and Sankaranarayanan (ICCP 2021).
    """
    lengths = dict(pitch=pitch_um, aperture=aperture_mm, focal_length=focal_length_mm, pixel_size=pixel_um, size=size)
    for name, value in (lengths | {"wavelength": min(wavelengths_nm, default=0)}).items():
        if not 0 < value < math.inf:
            raise InputError(f"The {name.replace('_', ' ')} must be positive, not {value}.")
    if not 100 <= min(wavelengths_nm) <= max(wavelengths_nm) <= 20_000:
        raise InputError(f"Wavelengths are in nanometres, such as 530, but got {list(wavelengths_nm)}.")
    period = _period(mask, open_ratio, threshold)
    aperture_um, focal_um = 1e3 * aperture_mm, 1e3 * focal_length_mm
    # A sampled pupil has a periodic PSF, of period wavelength x focal length / step. That must exceed the window.
    step_um = min(1e-3 * min(wavelengths_nm) * focal_um / (1.5 * size * pixel_um), pitch_um / 16, aperture_um / 256)
    samples = math.ceil(aperture_um / step_um) + 2
    if samples > MAX_PUPIL_SAMPLES:
        raise InputError(
            f"These optics need {samples} samples across the pupil, and the limit is {MAX_PUPIL_SAMPLES}. "
            "Lower the PSF's size, and check the units of the pitch (um) and the aperture (mm)."
        )
    at = (torch.arange(samples, dtype=torch.float64) - (samples - 1) / 2) * step_um
    lens = ((aperture_um / 2 - torch.hypot(at[:, None], at)) / step_um + 0.5).clamp(0, 1)
    down, across = (_coverage(at, step_um, count, pitch_um / period.shape[1]) for count in period.shape)
    pupil = lens * (down @ period @ across.T)
    if not pupil.any():
        raise InputError("No opening of the mask lies in front of the aperture. Check the pitch.")

    # The optical transfer function is the pupil's autocorrelation, at a shift of wavelength x focal length x frequency.
    padded = next_fast_len(2 * samples, real=True)
    correlation = torch.fft.irfft2(torch.fft.rfft2(pupil, (padded, padded)).abs().square(), (padded, padded))
    shift_um = torch.fft.fftfreq(padded, 1 / (padded * step_um), dtype=torch.float64)
    pixels = torch.arange(size) - size // 2
    channels = []
    for wavelength_nm in wavelengths_nm:
        cycles_per_pixel = shift_um * pixel_um / (1e-3 * wavelength_nm * focal_um)
        phase, box = 2 * math.pi * pixels[:, None] * cycles_per_pixel, torch.sinc(cycles_per_pixel)
        cosine, sine = phase.cos() * box, phase.sin() * box
        channels.append((cosine @ correlation @ cosine.T - sine @ correlation @ sine.T).clamp(min=0))
    psf = torch.stack(channels, -1)
    return (psf / psf.sum((0, 1))).float().numpy()


def _coverage(centres: Tensor, step: float, count: int, width: float) -> Tensor:
    """The share (samples, count) of each pupil sample that lies behind each column of a periodic mask."""
    pitch = count * width

    def covered_up_to(edge: Tensor) -> Tensor:
        edge = edge[:, None] + pitch / 2  # the middle of a period is on the optical axis
        return torch.floor(edge / pitch) * width + (edge % pitch - torch.arange(count) * width).clamp(0, width)

    return (covered_up_to(centres + step / 2) - covered_up_to(centres - step / 2)) / step


def _period(mask: Any, open_ratio: float, threshold: float | None) -> Tensor:
    """One period of the display, as amplitude transmission (H, W)."""
    if isinstance(mask, str) and mask in LAYOUTS:
        return torch.ones(1, 1, dtype=torch.float64) if mask == "open" else _layout(mask, open_ratio)
    named = isinstance(mask, str | Path)
    if named and not Path(mask).suffix and not Path(mask).exists():
        raise unknown("layout", mask, LAYOUTS)
    period = (read_image(mask).mean(0) if named else torch.as_tensor(mask)).double()
    if period.ndim != 2 or not period.isfinite().all():
        raise InputError("A mask is a two-dimensional array of finite values.")
    if threshold is not None:
        period = (period > threshold).double()
    if not period.max() > 0:
        raise InputError(f"{mask if named else 'The mask'} is all dark, so no light passes. Openings must be white.")
    return period


def _layout(name: str, open_ratio: float) -> Tensor:
    most = 0.78 if name == "pentile" else 1.0  # its round holes touch at pi / 4
    if not 0 < open_ratio <= most:
        raise InputError(f"The open ratio of {name} must be above 0 and at most {most}, not {open_ratio}.")
    at = (torch.arange(_LAYOUT_SAMPLES, dtype=torch.float64) + 0.5) / _LAYOUT_SAMPLES - 0.5
    if name == "stripes":  # vertical slits, which spread light horizontally
        inside = (open_ratio / 2 - at.abs()).expand(_LAYOUT_SAMPLES, -1)
    else:  # round holes between diamond sub-pixels: at the period's middle and at its corners
        corner = 0.5 - at.abs()
        distance = torch.minimum(torch.hypot(at[:, None], at), torch.hypot(corner[:, None], corner))
        inside = math.sqrt(open_ratio / (2 * math.pi)) - distance
    return (inside * _LAYOUT_SAMPLES + 0.5).clamp(0, 1)
