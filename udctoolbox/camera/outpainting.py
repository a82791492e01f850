"""Estimating what the sensor recorded outside a crop. Through a P-OLED panel, much of a crop's haze comes from there.

On coarse cells, each channel of the scene ``x`` is a Gaussian process with the covariance ``P``, and the camera is a
matrix ``A``. Conditioning on the crop's cells (kriging) gives the scene's mean and covariance over the whole frame.
Where that mean would make the restored crop darker than black, it is conditioned on black there too.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2

from udctoolbox.camera.derived import derived
from udctoolbox.camera.inverse import core_sum
from udctoolbox.camera.optics import FittedOptics, Haze
from udctoolbox.io.geometry import Window
from udctoolbox.layers.grids import power_of_two, shrink, size_of, window
from udctoolbox.layers.pyramids import halve, rescale

_MOST_CELLS = 1200
_BLOCKS = 4  # along a cell's side. A cell's darkest block must not be negative; single pixels would be too noisy
# P = exp(-distance / range) + mean + white. These were chosen on simulated crops of 64 photos, where a range three
# times as long or as short changes the result by 0.1 dB.
_RANGE = 0.25  # of the frame's longer side
_MEAN, _WHITE = 10.0, 0.02
_MISFIT, _BLACK_MISFIT = 1e-5, 0.02  # the variances, in the units of P, of the crop's cells and of the darkest blocks
_BLACK_STEPS = 12
_HALVINGS = 2  # of the crop, before anything else is done with it, but never to pixels larger than a block
_RIDGE = 0.01


@dataclass
class _Kriging:
    """What a window needs, once."""

    halvings: int
    seen: Tensor
    """The indices of the cells that lie mostly within the crop."""
    weights: Tensor
    """(C, 2 cells, seen): from the crop's light to the whole frame's, followed by the scene."""
    scene_covariance: Tensor
    """(C, seen, seen): of the scene within the crop, given the crop."""
    frame_covariance: Tensor
    """(C, seen, cells): between that scene and the whole frame's light."""
    gain: Tensor
    """Within the crop and reduced as it is, like ``black``."""
    black: Tensor
    to_blocks: list[Tensor]
    """For rows and for columns: from the reduced crop to the blocks of a frame that its mirror images fill."""
    to_fine: list[Tensor]
    """Likewise, from the cells to the camera's own."""
    undo: Tensor
    """The spectrum that inverts the mean PSF on blocks."""


def outpaint(optics: FittedOptics, crops: Tensor, part: Window) -> Tensor:
    """Whole frames that hold the crops (N, C, H, W) at the window ``part``. Little of the work is done on pixels."""
    (left, top, width, height), size, model = part, optics.frame_size, _krigings(optics)(part)
    light = (halve(optics.to_light(crops), model.halvings) - model.black) / model.gain
    cells = _estimate(model, model.to_blocks[0] @ light @ model.to_blocks[1].T)
    smooth = model.to_fine[0] @ cells @ model.to_fine[1].T * optics.cell_gain() + optics.cell_black_level()
    smooth = optics.from_light(smooth).clamp_(0, optics.peak).contiguous(memory_format=torch.channels_last)
    frames = rescale(smooth, (smooth.shape[2] * optics.cell, smooth.shape[3] * optics.cell))[..., : size[0], : size[1]]

    # The core reaches just beyond the crop, and needs detail there that continues the crop's: its mirror image.
    reach, inside = 2 * optics.radius, (..., slice(top, top + height), slice(left, left + width))
    spans = []
    for start, length, side in zip((top, left), (height, width), size, strict=True):
        ends = max(0, start - reach), start, start + length, min(side, start + length + reach)
        spans.append([(low, high, _fade(low - start, high - low, length, reach)) for low, high in pairwise(ends)])
    for (above, below, down), (before, after, across) in product(*spans):
        if below > above and after > before and (above, before) != (top, left):
            strip = above - top, before - left, below - above, after - before
            mirrored = window(crops, *strip) - window(frames[inside], *strip)
            fade = (down[:, None] * across).to(crops.device)
            frames[..., above:below, before:after].addcmul_(mirrored, fade).clamp_(0, optics.peak)
    frames[inside] = crops
    return frames


def _fade(start: int, count: int, length: int, reach: int) -> Tensor:
    """At ``count`` places from ``start``: one from 0 up to ``length``, and falling to zero ``reach`` beyond."""
    at = torch.arange(start, start + count)
    return 1 - (at - at.clamp(0, length - 1)).abs() / (reach + 1)


def _estimate(model: _Kriging, blocks: Tensor) -> Tensor:
    """The whole frame's light on cells, from the crop's on blocks."""
    cells, size = shrink(blocks, _BLOCKS), size_of(blocks)
    estimate, scene = (model.weights @ cells.flatten(2)[..., model.seen, None])[..., 0].chunk(2, 2)
    # The mean PSF's inverse gives the scene's detail, and kriging gives its cells.
    period = model.undo.shape[1], 2 * (model.undo.shape[2] - 1)
    top, left = ((n - side) // 2 for n, side in zip(period, size, strict=True))
    sharp = window(irfft2(rfft2(window(blocks, -top, -left, *period)) * model.undo), top, left, *size)
    for _ in range(2):
        sharp = sharp + rescale(scene.reshape(cells.shape) - shrink(sharp, _BLOCKS), size)
    darkest = -F.max_pool2d(-sharp, _BLOCKS).flatten(2)[..., model.seen]
    channel = torch.arange(blocks.shape[1], device=blocks.device)
    for _ in range(_BLACK_STEPS):  # a Kalman update that lifts each channel's darkest block towards zero
        value, index = darkest.min(2)
        step = ((-value).clamp(min=0) / (model.scene_covariance[channel, index, index] + _BLACK_MISFIT))[..., None]
        darkest = darkest + step * model.scene_covariance[channel, index]
        estimate = estimate + step * model.frame_covariance[channel, index]
    return estimate.reshape(cells.shape)


@derived
def _krigings(optics: FittedOptics) -> Callable[[Window], _Kriging]:
    proxy: Any = weakref.proxy(optics)  # the cache must not keep its camera alive
    return lru_cache(4)(partial(_kriging, proxy))


@torch.inference_mode(False)
@torch.no_grad()
def _kriging(optics: FittedOptics, part: Window) -> _Kriging:
    cell = _BLOCKS * math.ceil(math.sqrt(math.prod(optics.frame_size) / _MOST_CELLS) / _BLOCKS)
    (left, top, width, height), haze, device = part, Haze(optics, cell), optics.core.device
    haze.transfer = _haze_on(optics, cell, haze.period)
    rows, columns = (torch.arange(n, device=device) * cell for n in haze.size)
    down, across = (
        (at + cell).clamp(max=start + length) - at.clamp(min=start)
        for at, start, length in ((rows, top, height), (columns, left, width))
    )
    seen = ((2 * down >= down.max())[:, None] & (2 * across >= across.max())).flatten().nonzero()[:, 0]

    identity = torch.eye(len(rows) * len(columns), device=device)
    points = identity.view(-1, 1, *haze.size).expand(-1, optics.channels, -1, -1)
    spread = torch.cat([haze(some) for some in points.split(32)]).flatten(2).permute(1, 2, 0)
    camera = (spread + torch.diag_embed(optics.core_gain(haze.size).flatten(1))).double()
    places = torch.cartesian_prod(rows, columns).double() / max(optics.frame_size)
    prior = (-torch.cdist(places, places) / _RANGE).exp() + _MEAN + _WHITE * identity

    with_scene = camera[:, seen] @ prior  # the covariance of the crop's light with the scene
    observed = with_scene @ camera[:, seen].mT
    noise = _MISFIT / _MEAN * observed.amax((1, 2), keepdim=True) * identity[seen][:, seen]
    weights = torch.linalg.solve(observed + noise, with_scene)
    posterior = prior[seen] - with_scene[..., seen].mT @ weights
    matrices = torch.cat([camera @ weights.mT, weights.mT], 1), posterior[..., seen], posterior @ camera.mT

    inside = (..., slice(top, top + height), slice(left, left + width))
    halvings = min(_HALVINGS, int(math.log2(cell // _BLOCKS)))
    gain, black = (halve(image[inside], halvings) for image in (optics.gain(), optics.black_level()))
    to_blocks, to_fine = [], []
    for axis, (start, length) in enumerate(((top, height), (left, width))):
        count, reduced, fine = haze.size[axis], gain.shape[2 + axis], optics.cell_gain().shape[2 + axis]
        pixels = F.one_hot(torch.arange(length, device=device) * reduced // length, reduced).float()
        to_blocks.append(window(pixels, -start, 0, count * cell, reduced).view(count * _BLOCKS, -1, reduced).mean(1))
        centres = ((torch.arange(fine, device=device) + 0.5) * (optics.cell / cell) - 0.5).clamp(0, count - 1)
        to_fine.append((1 - (centres[:, None] - torch.arange(count, device=device)).abs()).clamp(min=0))
    psf = _haze_on(optics, cell // _BLOCKS, [power_of_two(n * _BLOCKS * 5 // 4) for n in haze.size])
    psf = core_sum(optics) + psf * haze.shading.mean((1, 2), keepdim=True)
    undo = psf.conj() / (psf.abs().square() + _RIDGE * core_sum(optics).square())
    weights, scene_covariance, frame_covariance = (matrix.float().contiguous() for matrix in matrices)
    return _Kriging(halvings, seen, weights, scene_covariance, frame_covariance, gain, black, to_blocks, to_fine, undo)


def _haze_on(optics: FittedOptics, cell: int, period: Sequence[int]) -> Tensor:
    """The haze's spectrum between the means of larger cells. Sampling its kernel there would overstate its peak."""
    kernel, folds = optics.haze().kernel, []
    for taps, length in zip(size_of(kernel), period, strict=True):
        fine, coarse = (fftfreq(n, 1 / n, device=kernel.device) for n in (taps, length))
        folds.append((1 - (fine * (optics.cell / cell) - coarse[:, None]).abs()).clamp(min=0))
    return rfft2(folds[0] @ kernel @ folds[1].T)
