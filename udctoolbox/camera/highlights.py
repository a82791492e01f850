"""Inverting frames that hold lamps.

A linear inverse takes a clipped lamp for a dim one, so it leaves the lamp's flare in the picture. Given the lamp's true
light, it rings instead, because its prior allows for nothing far above white. So the frame is completed with the light
that clipping hid, the haze and ghosts of all light above white are subtracted, and only the rest is deblurred.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import rfft2

from udctoolbox.camera.derived import derived
from udctoolbox.camera.inverse import core_sum, deblur, dehaze, finish, noise_variance
from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import FittedOptics, Haze, clipping
from udctoolbox.core.replay import is_traced
from udctoolbox.layers.grids import binned, enlarge, power_of_two, shrink, size_of, wrap

# The constants were chosen on simulated lamps, behind the two displays of UDC 2020 and behind random ones.
_ROUNDS, _STEPS = 3, 4  # of reweighting, and of conjugate gradients in each
_MOST_HIDDEN = 300.0  # times white
_FLAT = 0.02  # slopes below this share of the frame's mean, for each cell, are penalised by their square
_RIDGE = 1e-3  # of the coarse inverse, relative to its power at zero frequency
_REACH_CELLS = 3.0  # the deviation of the Gaussian over which the hidden light's amplitude is smooth
_GREY = 0.9  # how far the channels share that amplitude
_INNER_PX = 10  # the core blurs within this radius, and draws ghosts beyond it
_CAP = 1.5  # times white: what is deblurred. Noise on a white surface must stay below it


@dataclass
class Inversion:
    """Images (N, ..., H, W) in the clean image's colour space and position."""

    estimates: Tensor
    """Wiener estimates, one for each penalty, stacked as channels."""
    dehazed: Tensor
    """The frame without haze and flare. It is still blurred, and so does not ring."""
    clipped: Tensor
    """The share of each pixel's channels that were clipped."""
    flare: Tensor
    """How much flare was subtracted, from 0 to 1 against the frame's mean."""


def invert_with_lamps(camera: Camera, frame: Tensor, penalties: Sequence[float]) -> Inversion:
    """As ``Camera.invert``, in a fixed number of steps too, but without trusting clipped pixels."""
    optics = camera.optics
    light, clipped = optics.to_light(frame), clipping(frame / optics.peak)
    flare = torch.zeros_like(frame[:, :1])
    if _may_hold(clipped):
        hidden, flare = hidden_light(optics, light, clipped)
        light = light + hidden
    sharp = _without_ghosts(optics, dehaze(optics, light))
    estimates = deblur(optics, sharp, noise_variance(optics, camera.sensor, frame), penalties)
    maps = (optics.displace(image, -1) for image in (clipped.mean(1, keepdim=True), flare))
    return Inversion(finish(optics, estimates), finish(optics, sharp / core_sum(optics)), *maps)


def _may_hold(mask: Tensor) -> bool:
    """False if work on this mask can be skipped. An exported or replayed graph cannot skip any."""
    return not mask.is_cpu or is_traced() or bool(mask.amax() > 0)


def hidden_light(optics: FittedOptics, light: Tensor, clipped: Tensor) -> tuple[Tensor, Tensor]:
    """The light that clipping took from each pixel, estimated from its flare, and ``Inversion.flare``.

    The hidden light is ``amplitude * shape``. The shape rises towards the middle of each clipped area. The amplitude
    is smooth, and minimises the total variation of the dehazed frame outside those areas: too little light leaves a
    halo, and too much leaves a dark ring. It is solved for on coarse cells, by iteratively reweighted least squares.
    """
    cell, haze, gain, undo, adjoint, (rows, columns) = _coarse_model(optics)
    shape = _depth(clipped)
    seen, basis = (shrink(image, cell) / gain for image in (light, shape))

    def dehazed(cells: Tensor) -> Tensor:
        return haze.cells(haze.spectrum(cells) * undo)

    def descent(image: Tensor, weights: list[Tensor]) -> Tensor:
        """Minus the gradient, by the amplitude, of half the weighted squares of a dehazed image's slopes."""
        down, across = F.pad(_slope(image, 2) * weights[0], (0, 0, 1, 1)), F.pad(_slope(image, 3) * weights[1], (1, 1))
        return basis * haze.cells(haze.spectrum(_slope(down, 2) + _slope(across, 3)) * adjoint)

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2, 3), keepdim=True)

    def product(first: Tensor, second: Tensor, weights: list[Tensor]) -> Tensor:
        down, across = (total(_slope(first, 2 + n) * _slope(second, 2 + n) * w) for n, w in enumerate(weights))
        return down + across

    outside = 1 - F.max_pool2d(shrink(clipped.amax(1, keepdim=True), cell).ceil(), 5, 1, 2)
    counted = [outside[..., 1:, :] * outside[..., :-1, :], outside[..., 1:] * outside[..., :-1]]
    scale = (basis > 0) * (rows @ basis @ columns + 1e-4).rsqrt()  # so that small and large lamps converge alike
    amplitude, start = torch.zeros_like(seen), dehazed(seen)
    image, level = start, start.mean((2, 3), keepdim=True).abs() + 1e-7
    for _ in range(_ROUNDS):
        weights = [mask / (_slope(image, 2 + n).abs() + _FLAT * level) for n, mask in enumerate(counted)]
        direction, size = torch.zeros_like(seen), torch.ones_like(level[:, :1])
        for _ in range(_STEPS):
            residual = descent(image, weights)
            smooth = rows @ (scale * residual) @ columns  # the preconditioner keeps the amplitude smooth and grey
            smooth = scale * smooth.lerp(smooth.mean(1, keepdim=True), _GREY)
            size, previous = total(residual * smooth).clamp(min=1e-20), size
            direction = smooth + (size / previous).clamp(max=4) * direction
            change = dehazed(direction * basis)
            # An exact line search cannot diverge, although the gradient ignores the mirrored surroundings.
            length = -product(image, change, weights) / (product(change, change, weights) + 1e-20)
            amplitude, image = amplitude + length * direction, image + length * change
        amplitude = amplitude.clamp(0.0, _MOST_HIDDEN * optics.peak)
        image = start + dehazed(amplitude * basis)
    # Flare says little of how the light is spread within a lamp, and an uneven amplitude leaves grey patches in it.
    sums = torch.stack([amplitude * basis, basis])
    for _ in range(3):
        sums = rows @ sums @ columns
    amplitude = sums[0] / (sums[1] + 1e-9)
    flare = ((start - image) / level).mean(1, keepdim=True).clamp(min=0)
    return shape * enlarge(amplitude, cell, size_of(light)), enlarge(flare / (1 + flare), cell, size_of(light))


def _slope(image: Tensor, dim: int) -> Tensor:
    return image.narrow(dim, 1, image.shape[dim] - 1) - image.narrow(dim, 0, image.shape[dim] - 1)


def _blur(image: Tensor) -> Tensor:
    """The mean of 3x3 pixels."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _depth(clipped: Tensor) -> Tensor:
    """Zero outside a mask, and growing with the distance from its edge: a sum over scales of how surrounded it is."""
    levels = [shrink(clipped, 2)]
    for _ in range(3):
        levels.append(shrink(levels[-1], 2))
    depth = torch.zeros_like(levels[-1])
    for level, finer in zip(levels[::-1], [*levels[-2::-1], clipped], strict=True):
        depth = enlarge(depth + (2 * _blur(level) - 1).clamp(min=0).square(), 2, size_of(finer))
    return clipped * (depth + 0.5)


def _inner_core(optics: FittedOptics) -> Tensor:
    taps = torch.arange(-optics.radius, optics.radius + 1, device=optics.core.device).square()
    return optics.core[0] * ((_INNER_PX - (taps[:, None] + taps).sqrt()) / 4 + 0.5).clamp(0, 1)


@derived
def _coarse_model(optics: FittedOptics) -> tuple[int, Haze, Tensor, Tensor, Tensor, list[Tensor]]:
    """The cell, the haze and gain on such cells, the spectrum that undoes all but the inner core, that spectrum's
    conjugate, and the matrices that smooth rows and columns."""
    cell = max(4, optics.cell, power_of_two(max(optics.frame_size)) // 256)
    haze = Haze(optics, cell)
    kernel = haze.kernel
    if cell != optics.cell:
        kernel = kernel + wrap(binned(optics.orders, cell // optics.cell), haze.period)
    kernel = kernel * haze.shading.mean((1, 2), keepdim=True) + wrap(binned(optics.core[0], cell), haze.period)
    # ONNX has no complex numbers, so anything but a product is done on pairs of reals.
    a, b = torch.view_as_real(rfft2(kernel)).unbind(-1)
    c, d = torch.view_as_real(rfft2(wrap(binned(_inner_core(optics), cell), haze.period))).unbind(-1)
    power = a.square() + b.square()
    power = power + _RIDGE * power[:, :1, :1] + 1e-12
    real, imaginary = (a * c + b * d) / power, (a * d - b * c) / power
    axes = (torch.arange(n, device=kernel.device) / _REACH_CELLS for n in haze.size)
    smoothing = [(-(axis[:, None] - axis).clamp(-8, 8).square() / 2).exp() / (2.5 * _REACH_CELLS) for axis in axes]
    gain = shrink(optics.cell_gain(), cell // optics.cell)
    return cell, haze, gain, torch.complex(real, imaginary), torch.complex(real, -imaginary), smoothing


@derived
def _ghosts(optics: FittedOptics) -> Tensor:
    """The spectrum that takes a lamp, as the inner core draws it, to what the outer core draws around it."""
    inner = _inner_core(optics)
    share = inner.sum((1, 2), keepdim=True).maximum(core_sum(optics) / 3)
    return rfft2(wrap((optics.core[0] - inner) / share, (optics.tiling.side, optics.tiling.side)))


def _without_ghosts(optics: FittedOptics, sharp: Tensor) -> Tensor:
    """A dehazed frame as the core would have drawn it, had the scene stopped a little above white."""
    cap = _CAP * optics.to_light(sharp.new_full((1, 1, 1), optics.peak)) * core_sum(optics)
    result = sharp
    for _ in range(2):  # the first pass takes bright ghosts for lamps
        if _may_hold(excess := (result - cap).relu_()):
            transfer = _ghosts(optics)
            result = sharp - optics.tiling.apply(excess, lambda spectra, _: spectra * transfer)  # noqa: B023
    return result.clamp(-cap / 3, cap)
