"""Fusing each restored frame with those before it, causally.

The last result is warped along the optical flow, and each band of a Laplacian pyramid moves towards it as in a Kalman
filter. If the history's variance is ``v`` times the frame's, its share of the new result is

    w = 1 / (1 + v + q + a D / N + b D / S + c M),    after which v becomes 1 - w.

``D`` is the local energy of the difference between the two, beyond what is usual over the frame. ``N`` is the noise
that a linear inverse would leave.
``S`` is the local energy of the frame's own band: a network erases the noise where a scene is flat, so whatever the
history holds there is a ghost. ``M`` is the mismatch of luma in the coarser bands, which marks occlusions; for
chroma it includes that in the same band. Chroma is fused from half resolution down. At a cut, ``q`` becomes large.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from udctoolbox.layers.flow import Flow, warp
from udctoolbox.layers.grids import size_of
from udctoolbox.layers.pyramids import halve, join, local_energy, recolour, rescale, split, typical, white_noise

_HALVINGS = 6
# q, a, b, c and the usual D in medians, each as its value in the finest band and its factor for each coarser one. These
# and the constants below were fitted to PSNR and flicker, over simulated clips with cuts and several restorers.
_LUMA = (0.008, 1.8), (1.0, 1.3), (0.35, 1.0), (0.05, 2.5), (2.0, 0.6)
_CHROMA = (0.001, 1.3), (0.25, 1.3), (0.004, 1.0), (0.005, 1.7), (1.8, 1.0)
_MISMATCH = 0.06  # what D / N adds to M, which halves at each finer band
_NOISE_DECAY = 0.4  # from band to band. White noise has 0.25, but demosaicing gathers it at low frequencies
_FLATTEST = 0.015  # S is at least this times N
# A codec erases the finest noise and leaves coarse errors. N rises to a multiple of D's median, up to their variance.
_MEDIANS, _CODEC_VARIANCE = 9.0, 0.28 / 255**2
_ERASED = 0.12 / 255**2  # white noise well below this, at half resolution, has been through a codec
_CUT_BAND, _CUT = 4, 0.5  # at a cut, the difference in this band has this share of the frame's energy, or more
_TINY = 1e-12


class Fusion:
    """The history of one clip. If it is not ``enabled``, it changes nothing."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.reset()

    def reset(self) -> None:
        self._flow = Flow()
        self._history: tuple[Tensor, Tensor] | None = None
        self._variances: dict[tuple[int, bool], Tensor] = {}

    def __call__(self, degraded: Tensor, restored: Tensor) -> Tensor:
        """The next frame's result (1, C, H, W), given that frame and what the restorer made of it."""
        if not self.enabled:
            return restored
        with torch.autocast(restored.device.type, enabled=False):
            return self._fuse(degraded, restored)

    def _fuse(self, degraded: Tensor, restored: Tensor) -> Tensor:
        basis, size = _opponent_colours(restored.shape[1]), size_of(restored)
        grey, luma, half = float(basis[0, 0]), recolour(basis[:1], restored), recolour(basis, halve(restored))
        if self._history and size_of(self._history[0]) != size:
            self.reset()
        history, flow, self._history = self._history, self._flow(half[:, :1] * grey), (luma, half[:, 1:])
        if history is None or flow is None:
            return restored
        change = warp(history[0], flow).sub_(luma)
        half_change = torch.cat([halve(change), warp(history[1], flow).sub_(half[:, 1:])], 1)
        own = [rescale(half[:, :1], size).sub_(luma), *split(half, _HALVINGS - 1)]
        steps = [change.sub_(rescale(half_change[:, :1], size)), *split(half_change, _HALVINGS - 1)]
        self._weigh(steps, own, _Noise.of(recolour(basis[:1], halve(degraded)), half[:, :1]))
        fine, coarse = steps[0], join(steps[1:])
        luma.add_(fine).add_(rescale(coarse[:, :1], size))
        half.add_(coarse)
        result = rescale(recolour(basis.T, coarse, packed=True), size).add_(restored)
        return result.add_(fine, alpha=grey)

    def _weigh(self, changes: list[Tensor], own: list[Tensor], noise: "_Noise") -> None:
        """Multiply each band of the history's difference from the frame by its share."""
        mismatch = changes[0].new_zeros(1, 1, 1, 1)
        changed, shown = (bands[_CUT_BAND][:, :1].square().mean() for bands in (changes, own))
        cut = (changed / (_CUT * shown + noise.codec + noise.white * _NOISE_DECAY ** (_CUT_BAND - 1))) ** 6
        for level, change in reversed(list(enumerate(changes))):
            for is_luma, channels in ((True, slice(1)), (False, slice(1, None)))[: change.shape[1]]:
                q, a, b, c, usual = (start * factor**level for start, factor in (_LUMA if is_luma else _CHROMA))
                difference, detail = local_energy(change[:, channels]), local_energy(own[level][:, channels])
                median, white = typical(difference), noise.white * _NOISE_DECAY ** (level - 1)
                expected = (_MEDIANS * median).minimum(noise.codec).maximum(white)
                relative = difference.sub_((usual * median).minimum(2 * white)).relu_() / expected
                excess = (difference / detail.add_(_FLATTEST * expected)).mul_(b).add_(relative, alpha=a)
                if is_luma:
                    coarser = rescale(mismatch, size_of(difference))
                    for_chroma = coarser + excess
                    mismatch = relative.mul_(_MISMATCH).add_(coarser, alpha=0.5)
                excess.add_(coarser if is_luma else for_chroma, alpha=c).add_(self._variances.get((level, is_luma), 1))
                share = excess.add_(cut + (1 + q)).reciprocal_()
                self._variances[level, is_luma] = 1 - share
                change[:, channels].mul_(rescale(share, size_of(change)))


@dataclass(frozen=True)
class _Noise:
    """What a linear inverse would leave of a frame's noise."""

    white: Tensor
    """Its variance at half resolution."""
    codec: Tensor

    @classmethod
    def of(cls, degraded: Tensor, restored: Tensor) -> "_Noise":
        """From luma at half resolution. The inverse's gain is the ratio of the two's detail, at a coarser scale."""
        before, after = (split(halve(image, 2), 1)[0].square().mean() for image in (degraded, restored))
        gain, white = after / (before + _TINY), white_noise(degraded)
        erased = 1 / (1 + (white / _ERASED).square())
        return cls(gain * white + _TINY, gain * erased * _CODEC_VARIANCE)


def _opponent_colours(channels: int) -> Tensor:
    """An orthonormal basis whose first row is grey: that of the DCT."""
    rows = (torch.arange(channels)[:, None] * (torch.arange(channels) + 0.5) * (torch.pi / channels)).cos()
    return rows / rows.norm(dim=1, keepdim=True)
