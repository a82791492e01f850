"""Estimating what the sensor recorded outside a crop. Through a P-OLED panel, much of a crop's haze comes from there.

On coarse cells, each channel of the scene ``x`` is a Gaussian process with the covariance ``P``, and the camera is a
matrix ``A``. Conditioning on the crop's cells (kriging) gives the scene's mean and covariance over the whole frame.
Where that mean would make the restored crop darker than black, it is conditioned on black there too.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.derived import derived
from udctoolbox.camera.inverse import core_sum, dehaze
from udctoolbox.camera.optics import FittedOptics, Haze
from udctoolbox.io.geometry import Window
from udctoolbox.layers.grids import enlarge, shrink, window

_MOST_CELLS = 1200
_BLOCKS = 4  # along a cell's side. A cell's darkest block must not be negative; single pixels would be too noisy
# P = exp(-distance / range) + mean + white. These were chosen on simulated crops of 64 photos, where a range three
# times as long or as short changes the result by 0.1 dB.
_RANGE = 0.25  # of the frame's longer side
_MEAN, _WHITE = 10.0, 0.02
_MISFIT, _BLACK_MISFIT = 1e-5, 0.02  # the variances, in the units of P, of the crop's cells and of the darkest blocks
_BLACK_STEPS = 12


@dataclass
class _Kriging:
    cell: int
    seen: Tensor
    """The indices of the cells that lie mostly within the crop."""
    weights: Tensor
    """(C, cells, seen): from the crop's light to the whole frame's."""
    scene_covariance: Tensor
    """(C, seen, seen): of the scene within the crop, given the crop."""
    frame_covariance: Tensor
    """(C, seen, cells): between that scene and the whole frame's light."""


def outpaint(optics: FittedOptics, crops: Tensor, part: Window) -> Tensor:
    """Whole frames that hold the crops (N, C, H, W) at the window ``part``."""
    (left, top, width, height), size, model = part, optics.frame_size, _krigings(optics)(part)
    inside = (..., slice(top, top + height), slice(left, left + width))
    gain, black = optics.gain(), optics.black_level()
    light = (optics.to_light(crops) - black[inside]) / gain[inside]
    cells = shrink(window(light, -top, -left, *size), model.cell)
    # The core reaches just beyond the crop, and needs detail there that continues the crop's: its mirror image.
    places = (torch.arange(n, device=crops.device) for n in size)
    rows, columns = (
        (1 - (at - at.clamp(start, start + length - 1)).abs() / (2 * optics.radius + 1)).clamp(min=0)
        for at, start, length in zip(places, (top, left), (height, width), strict=True)
    )

    def whole(estimate: Tensor) -> Tensor:
        smooth = enlarge(estimate.view(cells.shape), model.cell, size)
        detail = window(light - smooth[inside], -top, -left, *size) * (rows[:, None] * columns)
        return (smooth + detail) * gain + black

    estimate = (model.weights @ cells.flatten(2)[..., model.seen, None])[..., 0]
    blocks = shrink(dehaze(optics, whole(estimate)) / core_sum(optics), model.cell // _BLOCKS)
    darkest = -F.max_pool2d(-blocks, _BLOCKS, ceil_mode=True).flatten(2)[..., model.seen]
    channel = torch.arange(optics.channels, device=crops.device)
    for _ in range(_BLACK_STEPS):  # a Kalman update that lifts each channel's darkest block towards zero
        value, index = darkest.min(2)
        step = ((-value).clamp(min=0) / (model.scene_covariance[channel, index, index] + _BLACK_MISFIT))[..., None]
        darkest = darkest + step * model.scene_covariance[channel, index]
        estimate = estimate + step * model.frame_covariance[channel, index]
    frames = optics.from_light(whole(estimate)).clamp_(0, optics.peak)
    frames[inside] = crops
    return frames


@derived
def _krigings(optics: FittedOptics) -> Callable[[Window], _Kriging]:
    proxy: Any = weakref.proxy(optics)  # the cache must not keep its camera alive
    return lru_cache(4)(partial(_kriging, proxy))


@torch.inference_mode(False)
@torch.no_grad()
def _kriging(optics: FittedOptics, part: Window) -> _Kriging:
    cell = _BLOCKS * math.ceil(math.sqrt(math.prod(optics.frame_size) / _MOST_CELLS) / _BLOCKS)
    (left, top, width, height), haze, device = part, Haze(optics, cell), optics.core.device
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
    matrices = camera @ weights.mT, posterior[..., seen], posterior @ camera.mT
    return _Kriging(cell, seen, *(matrix.float() for matrix in matrices))
