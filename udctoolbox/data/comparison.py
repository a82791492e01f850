"""Comparing the registered halves of a pair: where they show different things, and how their exposures relate.

Both are judged by detail and not by brightness. Haze and flare add light that the clean half lacks, but they leave the
scene's own detail in place.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import fft

from udctoolbox.data.registration import blur, reduced, size_of
from udctoolbox.data.warps import radius, resized

_WINDOW_PX = 4  # the deviation of the Gaussian window for local statistics
_SAMPLES = 4 * np.pi * _WINDOW_PX**2 / 12  # independent values in it: one in about twelve band-passed pixels
_TILES = 6  # along each side, for gains


def _band(image: np.ndarray) -> np.ndarray:
    return np.asarray(blur(image, 1) - blur(image, 3))


def grown(region: np.ndarray, by_px: float) -> np.ndarray:
    """A boolean image dilated by a disc."""
    return np.asarray(cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 3) <= by_px)


def near_lamps(degraded: np.ndarray) -> np.ndarray:
    """Where an image (H, W, C) is close to white, or beside such a place: there a lamp's bloom hides the scene."""
    return grown(degraded.max(2) > 0.9, 0.04 * radius(size_of(degraded)))


def changed(degraded: np.ndarray, clean: np.ndarray, inside: np.ndarray, lamps: np.ndarray) -> np.ndarray:
    """Where two grey images show different things, as after an object moved. Flare is not such a difference."""
    usable = inside & ~lamps
    seen = _band(degraded)
    expected = _as_seen(_band(clean), seen, usable)
    both, own, other = (blur(a * b * inside, _WINDOW_PX) for a, b in ((seen, expected), (seen, seen), (expected,) * 2))
    level = blur(degraded, _WINDOW_PX).clip(min=0)
    noise = np.median((own - both**2 / (other + 1e-12))[inside]) + (0.003 * level) ** 2 + 1e-12

    # Shading lowers the contrast in proportion. So does flare, if it is added before a tone curve.
    ratio = (blur(degraded, 4 * _WINDOW_PX).clip(min=0) + 1e-3) / (blur(clean, 4 * _WINDOW_PX).clip(min=0) + 1e-3)
    ratio /= np.quantile(ratio[inside], 0.3)
    least = np.minimum(ratio, ratio**-1.5 if lamps.any() else 1)
    shortfall = (least * other - both) / np.sqrt(other * (own + noise) / _SAMPLES + 1e-24)  # in standard errors
    sure = (both < 0.25 * least * other) & (shortfall > 4) & (least**2 * other > 4 * noise)
    likely = (both < 0.5 * least * other) & (shortfall > 2) & (least**2 * other > noise)
    if not lamps.any():  # with a lamp in view, detail that only the degraded half has may be a streak or a ghost
        unexplained = own - 4 * cv2.dilate(other, np.ones((9, 9))) - 4 * noise
        extra = (both**2 < 0.25 * own * other) & (own > 4 * noise)
        likely |= extra
        sure |= extra & (unexplained > (0.015 * level) ** 2)
    edge = round(0.08 * radius(size_of(degraded)))  # light from outside the frame leaves its traces here
    sure[:edge] = sure[-edge:] = sure[:, :edge] = sure[:, -edge:] = False
    return _objects(sure & usable, likely & usable) & ~lamps


def _as_seen(clean: np.ndarray, degraded: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The clean half's detail under the pair's own blur and gain, which is the ratio of their smoothed spectra."""
    energy = blur(clean * clean, _WINDOW_PX), blur(degraded * degraded, _WINDOW_PX)
    weight = usable / np.sqrt(sum(part / (part.mean() + 1e-12) for part in energy) + 0.1)  # no strong edge decides
    size = [fft.next_fast_len(side) for side in clean.shape]
    source, target = (fft.fft2(image * weight, size) for image in (clean, degraded))
    # A window on the correlations smooths the spectra. It leaves room for a PSF of some 30 px.
    rows, columns = (np.exp(-((fft.fftfreq(side) * side / 12) ** 2) / 2).astype(np.float32) for side in size)
    cross, power = (fft.rfft2(fft.ifft2(s * source.conj()).real * rows[:, None] * columns) for s in (target, source))
    transfer = cross / (power.real + 1e-3 * power.real.max() + 1e-20)
    return np.asarray(fft.irfft2(fft.rfft2(clean, size) * transfer, size)[: clean.shape[0], : clean.shape[1]])


def _objects(sure: np.ndarray, likely: np.ndarray) -> np.ndarray:
    """The regions of ``likely`` that hold enough of ``sure``, filled in, since a plain object shows only its edges."""
    region = np.zeros(sure.shape, np.uint8)
    if sure.any():
        labels = cv2.connectedComponents(grown(likely | sure, _WINDOW_PX).view(np.uint8))[1].astype(int)
        kept = np.bincount(labels[sure], minlength=labels.max() + 1) > 6 * _WINDOW_PX**2
        for outline in cv2.findContours(kept[labels].view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            hull = cv2.convexHull(outline)
            compact = cv2.contourArea(hull) < 0.1 * region.size
            cv2.fillPoly(region, [hull if compact else outline], 1)
    return region > 0


def tile_gains(degraded: np.ndarray, clean: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The log gain from clean to degraded light (H, W, C), and its weight: (2, scales, tiles, C).

    The scales are three octaves of detail and, last, the tile's mean.
    """
    unusable, scales = (~usable).astype(np.float32), []
    for factor in (1, 2, 4, None):
        size = reduced(size_of(clean), factor or 4)
        seen, scene = (resized(image, size) for image in (degraded, clean))
        floor = (0.005 * clean.mean()) ** 2 + 1e-12
        if factor:  # one pass lets low frequencies through, which dominate a defocused scene and carry the haze
            seen, scene = _band(_band(seen)), _band(_band(scene))
        weight = ~grown(resized(unusable, size) > 0, 4 if factor else 1)[..., None] / (blur(scene**2, 4) + floor)
        both, own, other = (
            resized(a * b * weight, (_TILES, _TILES)).reshape(_TILES**2, -1).astype(float)
            for a, b in ((seen, scene), (seen, seen), (scene, scene))
        )
        match = both.clip(min=0) ** 2 / (own * other + 1e-30)  # the squared correlation
        scales.append([np.log(both.clip(min=1e-9) / other.clip(min=1e-9)), other * match**2 / (1.05 - match)])
    return np.array(scales).swapaxes(0, 1)


def exposures(tiles: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's log gain by channel (N, C) against the median pair's, and its doubt, from the ``tile_gains`` of all.

    At each scale, median polish splits the gains into a term for the pair and one for the tile, which is the camera's
    shading. A scale then counts by how well its tiles agree: haze and flare spoil the means, and focus the fine detail.
    """
    gains, weights = np.stack(tiles, 1)  # (N, scales, tiles, C)
    weights = weights / (weights.sum(2, keepdims=True) + 1e-30)
    shading = np.zeros_like(gains[:1])
    for _ in range(4):
        own = _median(gains - shading, weights, 2)
        shading = _median(gains - own, weights, 0)
    spread = _median(abs(gains - own - shading), weights, 2)[:, :, 0]
    known = weights.any(2)
    own = (own - _median(own, known[:, :, None] * 1.0, 0))[:, :, 0]
    trust = known * (1 - (weights**2).sum(2)) / (spread**2 + spread.mean(0) ** 2 + 0.005**2) ** 2
    total = trust.sum(1) + 1e-30
    mean = (own * trust).sum(1) / total
    return mean, np.sqrt(total**-0.5 + ((own - mean[:, None]) ** 2 * trust).sum(1) / total)


def _median(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    """A weighted median that varies smoothly with its data, by reweighted means."""
    centre, trust = np.zeros(1), weights
    for _ in range(12):
        centre = (values * trust).sum(axis, keepdims=True) / (trust.sum(axis, keepdims=True) + 1e-30)
        trust = weights / np.hypot(values - centre, 0.02)
    return centre
