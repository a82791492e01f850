"""Fourier optics: from a display's openings to the camera's PSF (Zhou et al., CVPR 2021)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from udctoolbox.camera.psf import PSF, linear_shares
from udctoolbox.core.console import note
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.images import read_image

LAYOUTS = ("stripes", "pentile", "open")
OPEN_RATIO = 0.2072
MAX_PUPIL_SAMPLES = 4096
_LAYOUT_SAMPLES = 256
_FAR_REACH_PX, _FAR_POINTS, _LEAST_SPACING_PX = 2048, 256, 2.0  # the first two are counted from the centre


def panel_psf(
    mask: Any,
    *,
    pitch_um: float = 168.0,
    open_ratio: float = OPEN_RATIO,
    threshold: float | None = None,
    aperture_mm: float = 4.0,
    focal_length_mm: float = 10.0,
    pixel_um: float = 2.0,
    wavelengths_nm: Sequence[float] = (610.0, 530.0, 470.0),
    size: int = 257,
    exposure: float = 1.0,
    far_light: bool = True,
) -> PSF:
    """The PSF of a lens behind a tiled mask, averaged over each pixel, with a channel for each wavelength.

    The defaults are those of Yang and Sankaranarayanan (ICCP 2021).

    Args:
        mask: A built-in layout with this ``open_ratio``, an image file or an array. White is open.
        pitch_um: The width that the mask covers on the display.
        threshold: Makes the mask binary. A photograph's is found by default, and a drawing keeps its greys.
        size: The side of the window, in pixels.
        exposure: Relative to what suits the lens without a display. It multiplies the light.
        far_light: Without it, the window is scaled up to hold all the light, as in a statistical generator.
    """
    lengths = dict(pitch=pitch_um, aperture=aperture_mm, focal_length=focal_length_mm, pixel_size=pixel_um, size=size)
    for name, value in (lengths | {"wavelength": min(wavelengths_nm, default=0), "exposure": exposure}).items():
        if not 0 < value < math.inf:
            raise InputError(f"The {name.replace('_', ' ')} must be positive, not {value}.")
    if not 100 <= min(wavelengths_nm) <= max(wavelengths_nm) <= 20_000:
        raise InputError(f"Wavelengths are in nanometres, such as 530, but got {list(wavelengths_nm)}.")
    if len(wavelengths_nm) > 4:
        raise InputError(f"Give one wavelength for each of at most 4 channels, not {len(wavelengths_nm)}.")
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

    passed = (lens * (down @ period.square() @ across.T)).sum()
    # Behind a display of small periods, the lens sees their mean wherever it stands.
    mean = open_ratio if mask_is(mask, "stripes", "pentile") else period.square().mean()
    transmission = mean if pitch_um < aperture_um else passed / lens.sum()

    scales = [1e-3 * wavelength_nm * focal_um / pixel_um for wavelength_nm in wavelengths_nm]
    window = _diffract(pupil, step_um, scales, size, sharpen=far_light) / passed
    within = window.sum((1, 2), keepdim=True)
    psf = PSF((window / within.clamp(min=1 if far_light else 0)).float()[None, None], torch.ones(len(scales)))
    if far_light:
        sides_um = torch.tensor(period.shape, dtype=torch.float64) * pitch_um / period.shape[1]
        far, spacing = _far_orders(period, torch.tensor(scales)[:, None] / sides_um, size, (1 - within).clamp(min=0))
        psf = replace(psf, far=far.float(), spacing=spacing.float())
    return psf.scaled(float(exposure * transmission))


def _diffract(pupil: Tensor, step_um: float, scales: Sequence[float], size: int, *, sharpen: bool) -> Tensor:
    """The light (C, size, size) that each pixel gets. Over the whole plane it sums to that of the squared pupil.

    The optical transfer function is the pupil's autocorrelation, at a shift of ``scale`` x cycles per pixel, where
    ``scale`` is wavelength x focal length / pixel size. ``sharpen`` undoes the sinc^2 by which averaging the mask over
    each sample of the pupil dims the PSF's outskirts.
    """
    padded = next_fast_len(2 * len(pupil), real=True)
    correlation = torch.fft.irfft2(torch.fft.rfft2(pupil, (padded, padded)).abs().square(), (padded, padded))
    shift_um = torch.fft.fftfreq(padded, 1 / (padded * step_um), dtype=torch.float64)
    pixels = (torch.arange(size) - size // 2)[:, None]
    channels = []
    for scale in scales:
        cycles_per_pixel, step = shift_um / scale, step_um / scale
        phase, weight = 2 * math.pi * pixels * cycles_per_pixel, step * torch.sinc(cycles_per_pixel)
        if sharpen:
            weight = weight / torch.sinc(pixels * step).square()
        cosine, sine = phase.cos() * weight, phase.sin() * weight
        channels.append((cosine @ correlation @ cosine.T - sine @ correlation @ sine.T).clamp(min=0))
    return torch.stack(channels)


def _far_orders(period: Tensor, spacing: Tensor, size: int, missing: Tensor) -> tuple[Tensor, Tensor]:
    """The shares of the light in the diffraction orders outside the window, and their spacing, as ``PSF`` has them.

    Order (m, n) of a mask of M x N flat elements carries ``|DFT[m mod M, n mod N] sinc(m / M) sinc(n / N)|^2``. That is
    separable, so the orders are never listed. They hold at most the light that is ``missing`` from the window.
    """
    power = torch.fft.fft2(period).abs().square()
    power = power / power.sum()
    merged = (_LEAST_SPACING_PX / spacing.amin(0)).ceil()  # orders closer than this share a point
    reach = (_FAR_REACH_PX / (merged * spacing.amin(0))).ceil().clamp(max=_FAR_POINTS).long()

    def along(axis: int, apart: Tensor) -> tuple[Tensor, Tensor]:
        """The weights (points, M) of the DFT's rows or columns, for all orders and for those in the window."""
        count, last = period.shape[axis], int(reach[axis] * merged[axis])
        order = torch.arange(-last, last + 1)
        shares = linear_shares(order / merged[axis], 2 * int(reach[axis]) + 1) * torch.sinc(order / count).square()
        inside = (order * apart[axis]).abs() <= size / 2
        empty = power.new_zeros(len(shares), count)
        return empty.index_add(1, order % count, shares), empty.index_add(1, order % count, shares * inside)

    channels = []
    for apart, light in zip(spacing, missing, strict=True):
        (down, down_inside), (across, across_inside) = along(0, apart), along(1, apart)
        outside = (down @ power @ across.T - down_inside @ power @ across_inside.T).clamp(min=0)
        channels.append(outside * (light / outside.sum().clamp(min=1e-12)).clamp(max=1))
    return torch.stack(channels), spacing * merged


def _coverage(centres: Tensor, step: float, count: int, width: float) -> Tensor:
    """The share (samples, count) of each pupil sample that lies behind each column of a periodic mask."""
    pitch = count * width

    def covered_up_to(edge: Tensor) -> Tensor:
        edge = edge[:, None] + pitch / 2  # the middle of a period is on the optical axis
        return torch.floor(edge / pitch) * width + (edge % pitch - torch.arange(count) * width).clamp(0, width)

    return (covered_up_to(centres + step / 2) - covered_up_to(centres - step / 2)) / step


def mask_is(mask: Any, *layouts: str) -> bool:
    """Whether a mask, which may be an array, is one of these built-in layouts."""
    return isinstance(mask, str) and mask in layouts


def _period(mask: Any, open_ratio: float, threshold: float | None) -> Tensor:
    """One period of the display, as amplitude transmission (H, W)."""
    if mask_is(mask, *LAYOUTS):
        return torch.ones(1, 1, dtype=torch.float64) if mask == "open" else _layout(mask, open_ratio)
    named = isinstance(mask, str | Path)
    if named and not Path(mask).suffix and not Path(mask).exists():
        raise unknown("layout", mask, LAYOUTS)
    period = read_image(mask).mean(0) if named else torch.as_tensor(mask)
    period = period.double() / (255 if period.dtype == torch.uint8 and period.max() > 1 else 1)
    if period.ndim != 2 or not period.numel() or not 0 <= period.min() <= period.max() <= 1:
        raise InputError("A mask is a two-dimensional array of values from 0 (opaque) to 1 (open).")
    if named and _shows_a_psf(period):
        raise InputError(
            f"{mask} looks like a picture of a PSF, a bright spot in a fading glow, and not like a display's openings. "
            "To measure a PSF, put bracketed shots of a point source in a folder and name that. If this is a mask, "
            "save it in black and white."
        )
    if named and threshold is None and (threshold := _photograph_threshold(period)) is not None:
        note(f"{mask} looks like a photograph, so it is made binary at {threshold:.2f}; --threshold overrides that.")
    if threshold is not None:
        period = (period > threshold).double()
    if not period.max() > 0:
        raise InputError(f"{mask if named else 'The mask'} is all dark, so no light passes. Openings must be white.")
    return period


def _shows_a_psf(image: Tensor) -> bool:
    """A mask has two levels, with grey only along its edges. A PSF has a small bright spot in a much larger glow."""
    floor = image.flatten().kthvalue(1 + image.numel() // 20).values
    level = (image - floor) / (image.max() - floor).clamp(min=1e-9)
    bright, glow = level > 0.7, (level > 0.03) & (level <= 0.7)
    spread = (bright.nonzero() / torch.tensor(image.shape)).std(0, correction=0) if bright.any() else torch.ones(1)
    # Points spread evenly over a side deviate by 0.29 of it.
    spot = bright.double().mean() < 0.1 and spread.max() < 0.2
    return bool(spot and glow.sum() >= 2 * bright.sum())


def _photograph_threshold(image: Tensor) -> float | None:
    """Otsu's threshold if the image is a photograph of a mask, whose brightness says nothing about transmission.

    Such an image has two clear classes, and unlike in a drawing the bright one is not flat. The classes explain 75 % of
    the variance of an even gradient, so they must explain more.
    """
    import cv2

    levels = (255 * image).round().byte().numpy()
    threshold, _ = cv2.threshold(levels, 0, 255, cv2.THRESH_OTSU)
    bright, dark = levels[levels > threshold], levels[levels <= threshold]
    if not bright.size or not dark.size or np.bincount(bright).max() > bright.size / 3:
        return None
    explained = bright.size * dark.size / levels.size**2 * (bright.mean() - dark.mean()) ** 2
    return (threshold + 0.5) / 255 if explained > 0.78 * levels.var() else None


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
