"""Finding the warp between the halves of one pair.

Everything is measured on band-passed images of unit local contrast. Haze, shading, exposure and tone curves then drop
out, and a lamp weighs no more than any other detail.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from udctoolbox.data.warps import Size, Warp, positions, radius, resized

_BLOCK_PX = 8
_COARSEST_PX, _FEATURE_PX = 40, 640  # the shortest side of a pyramid's top, and the longest side that SIFT is given
# The prior deviation of each of a warp's terms. It matters only where the scene has too little detail to decide.
_PRIOR = np.array([0.3, 0.3, 1, 0.3, 0.3, 1, 0.03, 0.03, 0.03, 0.01])


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian, which is taken at a lower resolution if it is wide."""
    size = image.shape[0], image.shape[1]
    if (factor := min(int(sigma / 2), min(size) // 4)) > 1:
        return resized(blur(resized(image, reduced(size, factor)), sigma / factor), size)
    return cv2.GaussianBlur(image, (2 * round(3 * sigma) + 1,) * 2, sigma, borderType=cv2.BORDER_REFLECT).reshape(
        image.shape
    )


def reduced(size: Size, factor: float) -> Size:
    return max(1, round(size[0] / factor)), max(1, round(size[1] / factor))


def size_of(image: np.ndarray) -> Size:
    return image.shape[0], image.shape[1]


def detail(grey: np.ndarray, widest: float = 3) -> np.ndarray:
    """A difference of Gaussians, divided by its local deviation. The floor keeps flat areas from being amplified."""
    band = blur(grey, 1) - blur(grey, widest)
    variance = blur(band * band, 2 * widest)
    return np.asarray(band / np.sqrt(variance + 1e-3 * variance.mean() + 1e-12))


def correlation(first: np.ndarray, second: np.ndarray, sigma: float) -> np.ndarray:
    """The local correlation of two ``detail`` images. It falls to zero where they are flat."""
    return np.asarray(2 * blur(first * second, sigma) / (blur(first * first + second * second, sigma) + 0.02))


@dataclass(frozen=True)
class Fit:
    """A warp, and the evidence for it."""

    warp: Warp
    score: float
    """The correlation of the two halves' detail where they overlap."""
    overlap_px: float
    """How many pixels that was measured on."""
    weights: np.ndarray
    """(h, w, 2, 2): for each block, the inverse covariance of its displacement in x and y, in the frame's pixels."""
    information: np.ndarray
    """The inverse covariance of the warp's terms."""

    @property
    def significance(self) -> float:
        """Over 1 for related halves. Chance correlations are higher on few pixels, and after a search far afield."""
        return float(self.score / (0.08 + (11 if self.is_small else 24) / np.sqrt(self.overlap_px + 1)))

    @property
    def is_small(self) -> bool:
        """Whether the warp moves the scene by under 3 px, too little to have locked onto a repeat of a pattern."""
        offset, spread = self.displacement()
        return bool(np.hypot(*offset) + spread < 3) if self.weights.any() else False

    @property
    def doubt_px(self) -> float:
        """The standard error of the mean displacement."""
        return float(np.sqrt(2 / (np.einsum("hwii->", self.weights) + 1e-6)))

    def displacement(self) -> tuple[tuple[float, float], float]:
        """How far the degraded half's detail lies from the clean one's: its mean (down, right), and its RMS about that.

        Both are in pixels, and only directions in which the scene has detail count.
        """
        x, y = positions(self.warp.degraded, size_of(self.weights))
        to_x, to_y = self.warp(x, y)
        moves = np.dstack([x - to_x, y - to_y]) * radius(self.warp.degraded)
        total = self.weights.sum((0, 1))
        mean = np.linalg.solve(total + 1e-3 * np.eye(2), np.einsum("hwij,hwj->i", self.weights, moves))
        squares = np.einsum("hwi,hwij,hwj->", moves - mean, self.weights, moves - mean)
        return (float(mean[1]), float(mean[0])), float(np.sqrt(2 * squares / (total.trace() + 1e-3)))


def register(degraded: np.ndarray, clean: np.ndarray, identity: Warp) -> Fit:
    """Fit a homography and lens distortion to two grey images, which may be reductions of the frames."""
    levels = [size_of(degraded)]
    while min(levels[-1]) >= 2 * _COARSEST_PX:
        levels.append(reduced(levels[-1], 2))
    targets = [detail(resized(degraded, size)) for size in levels]

    def descend(warp: Warp, first: int, last: int) -> Fit:
        for level in range(first, last - 1, -1):
            factor = radius(warp.degraded) / radius(levels[level]) * warp.scale
            fit = _refine(targets[level], detail(resized(clean, reduced(warp.clean, max(factor, 0.25)))), warp)
            warp = fit.warp
        return fit

    top = len(levels) - 1
    trial = min(1, top)  # the level at which first guesses are compared
    best = descend(identity, min(2, top), trial)
    if best.score < 0.5 or not best.is_small:
        fits = [descend(guess, min(2, top), trial) for guess in _guesses(degraded, clean, identity)]
        best = max(best, descend(identity, top, trial), *fits, key=lambda fit: fit.significance)
    # In a dark or a smooth scene the finest level may hold only noise.
    return max(best, descend(best.warp, 0, 0), key=lambda fit: (min(fit.significance, 1), -fit.doubt_px))


def _guesses(degraded: np.ndarray, clean: np.ndarray, identity: Warp) -> Iterator[Warp]:
    """Warps to start from: a shift by phase correlation, and homographies from SIFT features.

    The second homography is for a mirrored clean half, since many front cameras save their photos so.
    """
    grid = reduced(size_of(degraded), max(1, max(degraded.shape) / _FEATURE_PX))
    ours = detail(resized(degraded, grid), 8)
    theirs = detail(resized(clean, reduced(identity.clean, radius(identity.clean) / radius(grid))), 8)
    shift, _ = cv2.phaseCorrelate(ours.copy(), identity.resample(theirs, grid, cv2.INTER_LINEAR))
    terms = identity.terms.copy()
    terms[[2, 5]] = np.nan_to_num(shift) / radius(grid)
    yield replace(identity, terms=terms)

    points, descriptors = _features(ours)
    for sign in (1, -1):
        others, described = _features(theirs[:, ::sign])
        matches = cv2.BFMatcher().knnMatch(descriptors, described, k=2) if min(len(points), len(others)) >= 8 else []
        good = {best.trainIdx: best.queryIdx for best, second in matches if best.distance < 0.8 * second.distance}
        if len(good) >= 8:
            source, target = points[list(good.values())], others[list(good)] * (sign, 1)
            matrix, _ = cv2.findHomography(source, target, cv2.RANSAC, 3 / radius(grid))
            if matrix is not None and _plausible(guess := replace(identity, terms=np.append(matrix.flat[:8], (0, 0)))):
                yield guess


def _features(detail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``positions`` of an image's SIFT features, and their descriptors."""
    found, descriptors = cv2.SIFT.create(2000).detectAndCompute(_bytes(detail), None)
    points = np.array([point.pt for point in found]).reshape(-1, 2) - (np.array(detail.shape[::-1]) - 1) / 2
    return points / radius(size_of(detail)), descriptors


def _plausible(warp: Warp) -> bool:
    """Whether two cameras at about one place could see a scene so."""
    longest, shortest = np.linalg.svd(np.nan_to_num(warp.jacobian), compute_uv=False)
    return bool(0.2 < shortest <= longest < min(5, 1.5 * shortest) and np.abs(warp.terms[6:]).max() < 0.5)


def _bytes(detail: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((128 + 45 * detail).clip(0, 255), np.uint8)


def _refine(target: np.ndarray, source: np.ndarray, warp: Warp) -> Fit:
    """Maximise the correlation of two ``detail`` images over the warp's terms, by Gauss-Newton steps.

    This is the ECC criterion (Evangelidis and Psarakis 2008). OpenCV's solver has no lens term and weighs all pixels
    alike, so here each block gives Lucas-Kanade equations, weighted by how well it matches: flare and moved objects
    then have no say.
    """
    grid = size_of(target)
    blocks, per_unit = reduced(grid, _BLOCK_PX if min(grid) > 128 else _BLOCK_PX / 2), radius(grid)
    x, y = (axis.astype(float) for axis in positions(warp.degraded, blocks))
    area, identity = target.size / (blocks[0] * blocks[1]), Warp(warp.degraded, warp.clean).terms
    own = resized(target * target, blocks)
    for _ in range(8):
        moved = warp.resample(source, grid, cv2.INTER_CUBIC)
        total, error = target + moved, target - moved
        dx, dy = (cv2.Sobel(total, cv2.CV_32F, *axis, scale=1 / 16) for axis in ((1, 0), (0, 1)))
        xx, xy, yy, xe, ye, shared, other = (
            resized(a * b, blocks)
            for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, error), (dy, error), (target, moved), (moved, moved))
        )
        inside = np.pad(warp.inside(blocks, warp.scale * radius(warp.degraded) / per_unit * 4)[1:-1, 1:-1], 1)
        match = (2 * blur(shared, 1) / (blur(own + other, 1) + 0.02)).clip(0, 1)
        # One in about twelve band-passed pixels is independent, and the residual's variance is 2 (1 - match).
        weight = inside * area / 12 * match**2 / (2 * (1.03 - match))
        weights = np.dstack([xx, xy, xy, yy]).reshape(*blocks, 2, 2) * weight[..., None, None].astype(float)
        score = 2 * shared[inside].sum() / ((own + other)[inside].sum() + 1e-6)

        here = np.dstack(warp(x, y))
        slopes = [np.dstack(replace(warp, terms=warp.terms + 1e-6 * step)(x, y)) - here for step in np.eye(10)]
        jacobian = np.linalg.inv(warp.jacobian) @ np.stack(slopes, -1) * (per_unit / 1e-6)  # in the target's pixels
        rows = jacobian.reshape(-1, 10)
        hessian = rows.T @ (weights @ jacobian).reshape(-1, 10) + np.diag(_PRIOR**-2)
        gradient = rows.T @ (np.dstack([xe, ye]) * weight[..., None]).ravel() - (warp.terms - identity) / _PRIOR**2
        in_frame = weights * (per_unit / radius(warp.degraded)) ** 2
        fit = Fit(warp, float(score), float(inside.sum() * area), in_frame, hessian)
        step = np.linalg.solve(hessian, gradient)
        if not _plausible(warp := replace(warp, terms=warp.terms + step)):
            return fit
        if step @ hessian @ step < 0.02**2 * np.einsum("hwii->", weights):  # the step was under 0.02 px
            break
    return replace(fit, warp=warp)


def with_flow(degraded: np.ndarray, clean: np.ndarray, warp: Warp, lamps: np.ndarray) -> Warp:
    """Add DIS optical flow (Kroeger et al. 2016) for parallax, rolling shutter and whatever else remains.

    ``clean`` has been resampled along ``warp``. The flow is kept only where it plainly improves a match that then is
    good, and never near ``lamps``: elsewhere it would add its own noise, or bend the clean half towards the flare.
    """
    grid = size_of(degraded)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = solver.calc(_bytes(detail(degraded, 12)), _bytes(detail(clean, 12)), None)  # type: ignore[call-overload]
    target, source = detail(degraded), detail(clean)
    flow = _observable(blur(flow, 2), source) / np.float32(radius(grid))
    moved = Warp(grid, grid, flow=flow).resample(source, grid, cv2.INTER_CUBIC)
    before, after = correlation(target, source, 8), correlation(target, moved, 8)
    better = (after > 0.7) & (1.1 - after < 0.6 * (1.1 - before)) & ~lamps
    labels = cv2.connectedComponents(better.view(np.uint8))[1].astype(int)
    better &= np.bincount(labels.ravel())[labels] > 40**2  # a smaller patch can match a streak of flare by chance
    trust = (4 * blur(better.astype(np.float32), 8) - 1).clip(0, 1)
    return replace(warp, flow=resized(flow * trust[..., None], reduced(grid, 4))) if trust.any() else warp


def _observable(flow: np.ndarray, detail: np.ndarray) -> np.ndarray:
    """Flow without its part along straight edges, which the image cannot show (the aperture problem)."""
    dx, dy = (cv2.Sobel(detail, cv2.CV_32F, *axis) for axis in ((1, 0), (0, 1)))
    xx, xy, yy = (blur(product, 8) for product in (dx * dx, dx * dy, dy * dy))
    coherence = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-6)  # of the structure tensor: 1 on a straight edge
    across = np.arctan2(2 * xy, xx - yy) / 2
    along = np.dstack([-np.sin(across), np.cos(across)])
    return np.asarray(flow - along * ((flow * along).sum(2) * ((coherence - 0.6) / 0.2).clip(0, 1))[..., None])
