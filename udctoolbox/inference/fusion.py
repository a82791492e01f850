"""Fusing each restored frame with those before it, causally.

The last result, the *history*, is warped along the optical flow. Each band of the frame's Laplacian pyramid then moves
towards it by a share that depends on the place, as in a Kalman filter: if the history's variance is ``v`` times the
frame's, and nothing has changed, the share is ``1 / (1 + v)``, after which ``v`` becomes one less the share.

Where the flow is wrong or the scene has changed, the share must be lower. A restorer's noise is neither known nor even,
so a perceptron of a few hundred weights, the *gate*, decides by how much. It sees ratios of local energies and never
the picture itself, so it serves any restorer. ``recipes/fit_fusion.py`` fits it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from udctoolbox.layers.flow import Flow, warp
from udctoolbox.layers.grids import size_of
from udctoolbox.layers.pyramids import halve, join, local_mean, recolour, rescale, split, typical, white_noise

GATE = Path(__file__).with_name("weights") / "fusion-gate.safetensors"
COARSEST = 6
"""A band's level is the number of times that the frame was halved for it. This one holds all that remains."""
_SHARED_GRID = 2  # finer levels have their shares on the grid of this one's, since noise is correlated that far
_FINE_NOISE = 1.0  # times the white noise at half resolution: less than that at full resolution is not worth fusing
_NOISE_DECAY = 0.4  # from band to band. White noise has 0.25, but demosaicing gathers it at low frequencies
_CODEC_VARIANCE = 0.03 / 255**2  # a codec erases the finest noise, and leaves errors of about this in every band
_ERASED = 0.12 / 255**2  # white noise well below this, at half resolution, has been through a codec
_CUT_LEVEL = 4  # at a cut, the difference in this band is as strong as the frame
_TINY = 1e-12

Fuse = Callable[[Tensor, Tensor], Tensor]
"""A ``Fusion``, or a function that calls one."""


class Fusion:
    """The history of one clip. If it is not ``enabled``, it changes nothing."""

    sharpening = 0.5
    """Of the finest band of a correction at half resolution, which enlarging it will blur."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.reset()

    def reset(self) -> None:
        self._flow, self._size = Flow(), (0, 0)
        self._history: Tensor | None = None
        self._variances: dict[int, Tensor] = {}

    def __call__(self, degraded: Tensor, restored: Tensor) -> Tensor:
        """The next frame's result (1, C, H, W), given that frame and what the restorer made of it."""
        if not self.enabled:
            return restored
        if size_of(restored) != self._size:
            self.reset()
        with torch.autocast(restored.device.type, enabled=False):
            self._size, half, green = size_of(restored), halve(restored), restored.shape[1] // 2
            # Most networks leave next to no noise in the finest band, which would take three quarters of the time.
            fine, coarse = (white_noise(image[:, green : green + 1]) for image in (restored, half))
            finest = 0 if fine > _FINE_NOISE * coarse else 1
            correction = self.correction(halve(degraded), half, restored if finest == 0 else None)
            return restored if correction is None else rescale(correction, self._size).add_(restored)

    def correction(self, degraded: Tensor, restored: Tensor, full: Tensor | None = None) -> Tensor | None:
        """What to add to the result, from both at half resolution or, given the ``full`` result, at that."""
        basis = opponent_colours(restored.shape[1])
        image = recolour(basis, restored)
        flow = self._flow(image[:, :1] * float(basis[0, 0]))
        noise = _Noise.of(recolour(basis[:1], degraded), image[:, :1])
        image, finest = (image, 1) if full is None else (recolour(basis, full), 0)
        history, self._history = self._history, image
        if history is None or flow is None:
            return None
        change = warp(history if history.shape == image.shape else rescale(history, size_of(image)), flow).sub_(image)
        steps, own = (dict(enumerate(split(each, COARSEST - finest), finest)) for each in (change, image))
        self._weigh(steps, own, noise)
        correction = join(list(steps.values()))
        image.add_(correction)
        if finest:
            correction.add_(steps[finest], alpha=self.sharpening)
        return recolour(basis.T, correction, packed=True)

    def _weigh(self, changes: dict[int, Tensor], own: dict[int, Tensor], noise: "_Noise") -> None:
        """Multiply each band of the history's difference from the frame by its share, from the coarsest."""
        moved, shown = (bands[_CUT_LEVEL][:, :1].square().mean() for bands in (changes, own))
        cut, shares = _log_ratio(moved, shown + noise.at(_CUT_LEVEL)), moved.new_ones(1, 2, 1, 1)
        for level, change in reversed(changes.items()):
            pairs = (change, change), (own[level], own[level]), (change, own[level])
            difference, detail, common = (local_products(*pair, level) for pair in pairs)
            expected = noise.at(level)
            usual = torch.stack([typical(plane) for plane in difference[0]]).view(1, 2, 1, 1) + 1e-3 * expected
            variance = self._variances.get(level, torch.ones_like(difference))
            maps = [
                _log_ratio(difference, usual),
                _log_ratio(detail, usual),
                common.div_(difference.add_(0.01 * usual)).clamp_(-2, 2),  # -1 where only the frame holds the change
                variance,
                rescale(shares, size_of(variance)),
            ]
            overall = _log_ratio(usual, expected).flatten(), cut, noise.erased, cut.new_full((), level / 3 - 1)
            shares = self.shares(level, change, torch.cat(maps, 1), torch.hstack(overall), variance)
            self._variances[level], enlarged = 1 - shares, rescale(shares, size_of(change))
            change[:, :1].mul_(enlarged[:, :1])
            change[:, 1:].mul_(enlarged[:, 1:])

    def shares(self, level: int, change: Tensor, maps: Tensor, overall: Tensor, variance: Tensor) -> Tensor:
        """The history's share (1, 2, h, w) of luma and of chroma. The recipe overrides this, to see every argument."""
        return gate(_weights(maps.device), maps[0].flatten(1), overall[:, None]).view_as(variance) / (1 + variance)


def gate(weights: dict[str, Tensor], maps: Tensor, overall: Tensor) -> Tensor:
    """From features (count, places) of each place and of the whole band to a factor (2, places) from 0 to 1."""
    hidden = torch.addmm(weights["overall"] @ overall + weights["first_bias"], weights["maps"], maps).relu_()
    hidden = torch.addmm(weights["second_bias"], weights["second"], hidden).relu_()
    return F.sigmoid(torch.addmm(weights["last_bias"], weights["last"], hidden))


@cache
def _weights(device: torch.device) -> dict[str, Tensor]:
    return {name: weight.to(device) for name, weight in load_file(GATE).items()}


def local_products(first: Tensor, second: Tensor, level: int) -> Tensor:
    """The local mean (1, 2, h, w) of two bands' product, for luma and for chroma, on the grid of the level's shares."""
    luma = first[:, :1] * second[:, :1]
    chroma = first[:, -1:] * second[:, -1:]
    for channel in range(1, first.shape[1] - 1):
        chroma.addcmul_(first[:, channel], second[:, channel])
    return local_mean(torch.cat([halve(plane, max(0, _SHARED_GRID - level)) for plane in (luma, chroma)], 1))


def _log_ratio(energy: Tensor, reference: Tensor) -> Tensor:
    """Scaled to about one for the gate, and kept within what that was fitted on."""
    return (energy / reference).clamp_(1e-3, 1e4).log_().div_(3)


@dataclass(frozen=True)
class _Noise:
    """What a linear inverse would leave of a frame's noise."""

    white: Tensor
    """Its variance at half resolution."""
    gain: Tensor
    erased: Tensor
    """From 0 to 1: how plainly a codec has removed the sensor's noise."""

    @classmethod
    def of(cls, degraded: Tensor, restored: Tensor) -> "_Noise":
        """From luma at half resolution. The inverse's gain is the ratio of the two's detail, at a coarser scale."""
        before, after = (split(halve(image, 2), 1)[0].square().mean() for image in (degraded, restored))
        gain, white = after / (before + _TINY), white_noise(degraded)
        return cls(gain * white, gain, 1 / (1 + (white / _ERASED).square()))

    def at(self, level: int) -> Tensor:
        return self.white * _NOISE_DECAY ** (level - 1) + self.gain * self.erased * _CODEC_VARIANCE + _TINY


def opponent_colours(channels: int) -> Tensor:
    """An orthonormal basis whose first row is grey: that of the DCT."""
    rows = (torch.arange(channels)[:, None] * (torch.arange(channels) + 0.5) * (torch.pi / channels)).cos()
    return rows / rows.norm(dim=1, keepdim=True)
