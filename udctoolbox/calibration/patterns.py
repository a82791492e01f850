"""Fitting what a smooth model leaves behind: diffraction orders, ripples in the gain, and stray light.

Each is shrunk to zero wherever it does not stand out of the noise, so that none of them memorises a scene.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import irfft2, rfft2

from udctoolbox.calibration.cells import Cells
from udctoolbox.calibration.core import solve
from udctoolbox.camera.optics import STRAY_CELLS, FittedOptics
from udctoolbox.layers.grids import power_of_two, shrink, spline, unwrap, window, wrap

_LAMP_SHARE = 0.02
"""Scenes with more than this share of their light above twice white get no signed taps."""


def fit_patterns(optics: FittedOptics, cells: Cells, gains: Tensor) -> None:
    """Fit each pattern anew to what the rest of the camera does not explain."""
    seen = cells.degraded / gains
    level = seen.mean((0, 2, 3), keepdim=True).clamp(min=1e-4)
    weight = (cells.valid > 0.99) * (cells.saturated == 0) / (level * (seen.clamp(min=0) + level / 4))
    if not weight.any():
        return
    optics.stripes.zero_()
    optics.bands.zero_()
    light = cells.predict(optics)
    lit = light - optics.cell_black_level()
    error = _winsorise(seen - light, weight)
    optics.stripes = _ripples(error * lit * weight, lit.square() * weight, len(optics.stripes))
    optics.bands = _ripples((error * lit * weight).mT, (lit.square() * weight).mT, len(optics.bands))
    optics.stray.zero_()
    optics.stray = _stray(seen - cells.predict(optics), weight)
    # Signed taps suit scenes of ordinary contrast. Lamps multiply their noise, and show the smooth haze well enough.
    scene = window(cells.scene, optics.haze().margin, optics.haze().margin, *optics.haze().size)
    if (scene - 2 * optics.peak).clamp(min=0).sum() < _LAMP_SHARE * scene.sum():
        _fit_orders(optics, cells, (seen - cells.predict(optics)) / optics.cell_gain(), weight)


def _winsorise(error: Tensor, weight: Tensor) -> Tensor:
    score = error.abs() * weight.sqrt()
    limit = 6 * score[weight > 0].median() + 1e-12
    return error * limit / score.maximum(limit)


def _smooth(image: Tensor, height: int, width: int) -> Tensor:
    """Two passes of a box filter of odd size."""
    for box in [(height, 1), (1, width)] * 2:
        box = (min(box[0], image.shape[-2] - 1 | 1), min(box[1], image.shape[-1] - 1 | 1))
        image = F.avg_pool2d(image, box, 1, (box[0] // 2, box[1] // 2), count_include_pad=False)
    return image


def _ripples(evidence: Tensor, weight: Tensor, knots: int) -> Tensor:
    """A gain that changes fast across and slowly down, kept as far as alternate groups of rows agree on it."""
    evidence, weight = evidence.sum((0, 1)), weight.sum((0, 1))
    basis = spline(knots, len(weight), weight.device).T
    group = torch.arange(len(weight)) // max(1, len(weight) // 32) % 2
    halves = torch.stack([basis * (group == half) for half in (0, 1)])
    ripples = (halves @ evidence) / (halves @ weight + 0.02 * (halves @ weight).mean() + 1e-12)
    ripples = ripples - _smooth(ripples, 1, 17)
    common, differing = ripples.mean(0, keepdim=True), ripples.diff(dim=0) / 2
    trust = 1 - 2.0 * _smooth(differing.square(), 3, 33) / (_smooth(common.square(), 3, 33) + 1e-20)
    return (common * trust.clamp(min=0))[0]


def _stray(error: Tensor, weight: Tensor) -> Tensor:
    """The error that the pairs share, where it is well above both its usual size and its standard error."""
    total, weighted = shrink(weight, STRAY_CELLS), shrink(error * weight, STRAY_CELLS)
    nearby = _smooth(weighted, 3, 3) / (_smooth(total, 3, 3) + 1e-12)
    prior = 0.25 * total.mean() + 1e-12  # this fills masked blocks from their neighbours
    each = (weighted + prior * nearby) / (total + prior)
    mean = each.mean(0)
    energy = _smooth(mean.square().mean(0, keepdim=True), 3, 3)
    doubt = _smooth(each.var(0).mean(0, keepdim=True), 3, 3) / len(each) if len(each) > 1 else 0
    return mean * (1 - (2.5 * energy.median() + 2 * doubt) / (energy + 1e-20)).clamp(min=0)


def _fit_orders(optics: FittedOptics, cells: Cells, error: Tensor, weight: Tensor) -> None:
    """Least squares on the error's detail. A tap may be about as large as the smooth haze there, or as it last was."""
    haze, reach = optics.haze(), optics.orders.shape[-1] // 2
    (rows, columns), margin, period = haze.size, haze.margin, haze.period
    square = torch.fft.fftfreq(period[0])[:, None].square() + torch.fft.rfftfreq(period[1]).square()
    highpass = square / (square + 0.02**2)
    spectra = haze.spectrum(cells.scene) * highpass
    error = haze.cells(haze.spectrum(_winsorise(error, weight)) * highpass) / haze.shading
    frame = (margin, period[1] - columns - margin, margin, period[0] - rows - margin)
    # The normal matrix on a grid of twice the kernel's side; the taper keeps it positive.
    side = power_of_two(4 * reach)
    lags = irfft2(rfft2(haze.cells(spectra) * weight.sqrt(), period).abs().square().sum(0), period)
    taper = 1 - torch.arange(1 - side // 2, side // 2).abs() / (side // 2)
    normal = rfft2(wrap(unwrap(lags, side // 2 - 1) * taper[:, None] * taper, (side, side))).real.clamp(min=0)
    variance = ((error.square() * weight).sum((0, 2, 3)) / (weight > 0).sum((0, 2, 3)).clamp(min=1))[:, None, None]
    smooth = unwrap(haze.kernel, reach) - optics.orders
    orders = optics.orders
    for _ in range(2):
        energy = orders.square()
        energy = (energy + energy.flip(1, 2)) / 2
        energy = (energy + F.avg_pool2d(energy, 3, 1, 1)) / 2
        prior = energy + smooth.square() + 1e-14
        stiffness = 4.0 * (variance + 1e-12) / prior
        correlation = irfft2((rfft2(F.pad(error * weight, frame)) * spectra.conj()).sum(0), period)
        gradient = unwrap(correlation, reach) - stiffness * orders
        step = solve(normal[None, None], stiffness[None], gradient[None], 20)[0]
        change = haze.cells(spectra * rfft2(wrap(step, period)))
        curvature = (weight * change.square()).sum((0, 2, 3)) + (stiffness * step.square()).sum((1, 2))
        length = ((step * gradient).sum((1, 2)) / curvature.clamp(min=1e-30))[:, None, None]
        orders, error = orders + length * step, error - length * change
    optics.orders = orders
