"""From measurements of single pairs to what must be done to each clean half, given the rest of its set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from udctoolbox.data.comparison import changed, exposures, grown, near_lamps, tile_gains
from udctoolbox.data.registration import reduced, register, size_of, with_flow
from udctoolbox.data.warps import Size, Warp, radius, resized
from udctoolbox.io.colour import convert
from udctoolbox.io.encodings import WHITE, Encoding

MIN_SIDE = 48
_REGISTERED_PX, _COMPARED_PX = 600_000, 150_000  # the most pixels that the two steps work on
_LEAST_OVERLAP = 0.2
# What a display itself does to a pair that never moved. Real T-OLED pairs lie 0.9 px low and 0.6 px left, agree on
# that within 0.25 px, and vary by 0.42 px RMS over the frame.
_OFFSET_PX, _DISAGREEMENT_PX, _SPREAD_PX = 1.35, 0.5, 0.7
# Colour crosstalk makes the gains of real P-OLED pairs of one exposure seem to differ by up to 6 %. So the gains of
# pairs that are in place are taken to differ only if they do so by this much: in RMS over the set, or for one pair.
_GAIN_OF_SET, _GAIN_OF_PAIR = 0.08, 0.17


@dataclass(frozen=True)
class Measurement:
    """How the halves of one pair relate. It is small, so that a whole dataset's can be kept."""

    warp: Warp
    offset: tuple[float, float] | None
    """Where the degraded half lies (down, right), if that is close enough for the display to be the cause."""
    doubt_px: float
    information: np.ndarray
    """The inverse covariance of the warp's terms."""
    changed: np.ndarray | None
    """Where the halves show different things, on a coarse grid."""
    gains: np.ndarray


@dataclass(frozen=True)
class Correction:
    """What brings a clean half onto its degraded one. Each part is ``None`` if it is not needed."""

    size: Size
    warp: Warp | None = None
    changed: np.ndarray | None = None
    gain: np.ndarray | None = None
    kept: Warp | None = None
    """What the display does to every pair of the set, which the correction leaves in place."""

    def apply(self, clean: np.ndarray, encoding: Encoding) -> np.ndarray:
        """The clean pixels (H, W, C), warped and exposed, in their own type."""
        if self.warp:
            clean = clean if clean.dtype in WHITE else clean.astype(np.float32, copy=False)
            low, high = clean.min(), clean.max()
            if self.warp.scale > 1.5:  # Lanczos alone would alias
                clean = resized(clean, reduced(size_of(clean), self.warp.scale))
            clean = self.warp.resample(clean, self.size, cv2.INTER_LANCZOS4, self.kept).clip(low, high)
        if self.gain is None:
            return clean
        if white := WHITE.get(clean.dtype):
            levels = np.linspace(0, 1, white + 1, dtype=np.float32)[:, None]
            table = (white * _exposed(levels, self.gain, encoding)).round().astype(clean.dtype)
            return np.dstack([column[clean[..., channel]] for channel, column in enumerate(table.T)])
        return _exposed(clean.astype(np.float32), self.gain, encoding)

    def mask(self) -> np.ndarray:
        """Which pixels (H, W) count."""
        valid = np.ones(self.size, bool)
        if self.changed is not None:
            valid &= resized(255 * self.changed.view(np.uint8), self.size) < 128
        if self.warp:  # the margin allows for the offset and for half of the Lanczos kernel
            grid = reduced(self.size, max(1, radius(self.size) / 1000))
            valid &= resized(255 * self.warp.inside(grid, 2 * max(1, self.warp.scale)).view(np.uint8), self.size) > 250
        return valid

    def differences(self) -> dict[str, str]:
        """What was found, for the user, under the kinds ``shift``, ``moved`` and ``exposure``."""
        found = {}
        if self.warp:
            back = np.linalg.inv(self.warp.jacobian)
            beyond = self.warp.terms - (self.kept.terms if self.kept else 0)
            right, down = -back @ beyond[[2, 5]] * radius(self.size)
            turn = np.degrees(np.arctan2(-back[0, 1], back[1, 1]))
            found["shift"] = (
                f"the degraded image lies {abs(down):.1f} px {'up' if down < 0 else 'down'} and {abs(right):.1f} px "
                f"{'left' if right < 0 else 'right'} of the clean one, {'mirrored, ' * bool(np.linalg.det(back) < 0)}"
                f"turned {abs(turn):.2f} degrees {'anti' * bool(turn < 0)}clockwise, at {1 / self.warp.scale:.3f} "
                "times its size"
            )
        if self.changed is not None:
            found["moved"] = f"{self.changed.mean():.1%} of the scene differs between the two images"
        if self.gain is not None:
            gains = ", ".join(f"{gain:.2f}" for gain in self.gain)
            found["exposure"] = f"its gain from clean to degraded is ({gains}) times the set's"
        return found


def _light(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    if encoding.knee:
        return encoding.encode(values)
    return convert(torch.from_numpy(values), encoding.curve or "linear", "linear").numpy()


def _exposed(values: np.ndarray, gain: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Values under a gain on their light. What was clipped stays white, so that a lamp is still known as one."""
    light = _light(values, encoding) * gain.astype(np.float32)
    if encoding.knee:
        return encoding.decode(light)
    result = convert(torch.from_numpy(light), "linear", encoding.curve or "linear").numpy()
    clipped = ((values / encoding.ceiling - 0.96) / 0.03).clip(0, 1)
    return np.asarray(np.minimum(result + clipped * (values - result).clip(min=0), encoding.ceiling))


def measure(
    degraded: np.ndarray, clean: np.ndarray, encoding: Encoding, valid: np.ndarray | None = None
) -> Measurement | str:
    """Measure decoded pixels (H, W, C), which may differ in size and type, or say why that cannot be done.

    ``valid`` is a mask that the pair has already.
    """
    size = size_of(degraded)
    if degraded.shape[2] != clean.shape[2]:
        return f"its images have {degraded.shape[2]} and {clean.shape[2]} channels"
    if min(*size, *size_of(clean)) < MIN_SIDE:
        return f"it is smaller than {MIN_SIDE} px a side"
    seen, scene = (_reduced(half, _REGISTERED_PX) for half in (degraded, clean))
    greys = [_grey(image) for image in (seen, scene)]
    fit = register(greys[0], greys[1], Warp(size, size_of(clean)))
    if fit.significance < 1:
        return "its two images are unrelated, or have no detail in common"
    warp, (offset, spread) = fit.warp, fit.displacement()
    in_place = size == size_of(clean) and spread < _SPREAD_PX + 6 * fit.doubt_px
    in_place = in_place and max(map(abs, offset)) < _OFFSET_PX + 2 * fit.doubt_px

    seen = _reduced(seen, _COMPARED_PX)
    lamps = near_lamps(seen / encoding.ceiling)
    if not in_place:
        moved = warp.resample(greys[1], grid := size_of(greys[0]), cv2.INTER_CUBIC)
        warp = with_flow(greys[0], moved, warp, (resized(lamps.view(np.uint8), grid) > 0) | ~warp.inside(grid))
    grid = size_of(seen)
    scene = resized(scene, reduced(warp.clean, max(0.25, warp.scale * radius(size) / radius(grid))))
    scene, inside = warp.resample(scene, grid, cv2.INTER_CUBIC).clip(min=0), warp.inside(grid)
    if valid is not None:
        inside &= ~grown(resized(255 * valid.view(np.uint8), grid) < 255, 4)
    if inside.mean() < _LEAST_OVERLAP:
        return f"its clean image covers under {_LEAST_OVERLAP:.0%} of the degraded one"
    different = inside & changed(_grey(seen), _grey(scene), inside, lamps)
    usable = inside & ~lamps & ~grown(different, 4) & (scene.max(2) < 0.95 * encoding.ceiling)
    gains = tile_gains(_light(seen, encoding), _light(scene, encoding), usable)
    region = different if different.any() else None
    return Measurement(warp, offset if in_place else None, fit.doubt_px, fit.information, region, gains)


def _reduced(pixels: np.ndarray, most: int) -> np.ndarray:
    """As floats, at the largest whole fraction of its size that has at most so many pixels."""
    size = reduced(size_of(pixels), np.ceil(np.sqrt(pixels.shape[0] * pixels.shape[1] / most)))
    return resized(pixels.astype(np.float32, order="C"), size) / np.float32(WHITE.get(pixels.dtype, 1))


def _grey(image: np.ndarray) -> np.ndarray:
    return image @ np.full(image.shape[2], 1 / image.shape[2], np.float32)


def settle(measurements: Mapping[str, Measurement]) -> tuple[dict[str, Correction], tuple[float, float]]:
    """Each pair's correction, and the offset (down, right) that the set keeps because it belongs to the PSF."""
    placed = {name: found for name, found in measurements.items() if found.offset}
    common, still = (0.0, 0.0), set()
    if placed:
        offsets = np.array([found.offset for found in placed.values()])
        # The zero settles a tie, as between two pairs that disagree, in favour of the one that is shifted less.
        middle = np.median([*offsets, *[(0, 0)] * (1 - len(offsets) % 2)], 0)
        typical = offsets[np.linalg.norm(offsets - middle, axis=1).argmin()]
        doubts = np.array([found.doubt_px for found in placed.values()])
        agree = abs(offsets - typical).max(1) < _DISAGREEMENT_PX + 3 * (doubts + np.median(doubts))
        still = {name for name, agrees in zip(placed, agree, strict=True) if agrees}
        common = tuple(offsets[agree].mean(0).tolist())

    gains: dict[str, np.ndarray] = {}
    for channels in {found.gains.shape[-1] for found in measurements.values()}:
        gains |= _gains({name: m for name, m in measurements.items() if m.gains.shape[-1] == channels}, still)
    by_size: defaultdict[Size, list[Measurement]] = defaultdict(list)
    for name in sorted(still):
        by_size[placed[name].warp.degraded].append(placed[name])
    kept = {size: _mean_warp(group) for size, group in by_size.items()}
    corrections = {}
    for name, found in measurements.items():
        size, warp = found.warp.degraded, None if name in still else found.warp
        corrections[name] = Correction(size, warp, found.changed, gains.get(name), kept.get(size))
    return corrections, common


def _mean_warp(measurements: Sequence[Measurement]) -> Warp:
    """Each pair counts where its scene has detail."""
    total = np.sum([found.information for found in measurements], 0)
    terms = np.linalg.solve(total, np.sum([found.information @ found.warp.terms for found in measurements], 0))
    return replace(measurements[0].warp, terms=terms)


def _gains(measurements: Mapping[str, Measurement], still: set[str]) -> dict[str, np.ndarray]:
    """The gain by channel of each pair whose exposure or white balance is not the set's."""
    gains, doubts = exposures([found.gains for found in measurements.values()])
    doubts = np.hypot(doubts, [[8 / min(found.warp.degraded)] for found in measurements.values()])  # tiny tiles
    unlocked = ((gains**2 - 3 * doubts**2).mean(0) > _GAIN_OF_SET**2).any()
    result = {}
    for name, gain, doubt in zip(measurements, gains, doubts, strict=True):
        least = doubt if unlocked else 3 * doubt if name not in still else np.maximum(_GAIN_OF_PAIR, 4 * doubt)
        if (abs(gain) > least).any():
            result[name] = np.exp(gain)
    return result
