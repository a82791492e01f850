"""Recognising a scene after it was resized, recompressed, cropped, turned, mirrored or given another tone curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from udctoolbox.core.threads import read_ahead

_LONGEST_PX, _THUMBNAIL_PX, _FEATURES = 512, 32, 400
_SAME_LAYOUT, _SAME_DETAIL = 0.9, 0.6  # correlations of detail; unrelated photos reach about half of each
_FEWEST_POINTS, _CANDIDATES = 10, 3


@dataclass(frozen=True)
class Likeness:
    """What is kept of an image to recognise its scene by: about 200 kB."""

    grey: np.ndarray
    """Equalised, so that it is the same under any tone curve."""
    layouts: np.ndarray
    """Unit vectors of a thumbnail's detail, in its eight orientations."""
    points: np.ndarray
    descriptors: np.ndarray


def likeness(pixels: np.ndarray) -> Likeness:
    """Of pixels (H, W, C) of any type and range."""
    height, width = pixels.shape[:2]
    scale = min(1, _LONGEST_PX / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    resizable = pixels.astype(np.float32) if pixels.dtype.kind == "f" else pixels
    small = np.atleast_3d(cv2.resize(resizable, size, interpolation=cv2.INTER_AREA)).mean(2, dtype=np.float32)
    grey = (np.searchsorted(np.quantile(small, np.linspace(0, 1, 257)[1:-1]), small)).astype(np.uint8)
    thumbnail = _detail(cv2.resize(grey.astype(np.float32), (_THUMBNAIL_PX,) * 2, interpolation=cv2.INTER_AREA))
    thumbnail /= max(np.linalg.norm(thumbnail), 3 * _THUMBNAIL_PX)  # a plain gradient then resembles nothing
    layouts = np.stack([np.rot90(side, turns).ravel() for side in (thumbnail, thumbnail.T) for turns in range(4)])
    return Likeness(grey, layouts, *_features(grey))


def _features(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, descriptors = cv2.SIFT.create(_FEATURES).detectAndCompute(grey, None)
    if not points:
        return np.zeros((0, 2), np.float32), np.zeros((0, 128), np.uint8)
    return np.array([point.pt for point in points], np.float32), descriptors.astype(np.uint8)


def _detail(grey: np.ndarray) -> np.ndarray:
    grey = grey.astype(np.float32)
    return np.asarray(cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 2.0))


def copies(first: Sequence[Likeness], second: Sequence[Likeness]) -> set[tuple[int, int]]:
    """The indices of images that are whole copies of one another."""
    if not (first and second):
        return set()
    upright = np.stack([other.layouts[0] for other in second], 1)
    alike = ((index, (own.layouts @ upright).max(0) > _SAME_LAYOUT) for index, own in enumerate(first))
    return {(index, int(other)) for index, found in alike for other in np.flatnonzero(found)}


def shared_scenes(first: Sequence[Likeness], second: Sequence[Likeness]) -> set[tuple[int, int]]:
    """The indices of images that are copies, or of which one shows a part of the other.

    SIFT features vote for a few candidates through one index, so the time does not grow with the product of the counts.
    """
    found = copies(first, second)
    owners = np.repeat(np.arange(len(second)), [len(other.points) for other in second])
    if len(owners) < _FEWEST_POINTS:
        return found
    descriptors = np.concatenate([other.descriptors for other in second], dtype=np.float32)
    # The k-d trees are randomised. OpenCV's random state is per thread, so a new one repeats and spares the caller's.
    (index,) = read_ahead(lambda data: cv2.flann.Index(data, {"algorithm": 1, "trees": 4}), [descriptors])
    for number, own in enumerate(first):
        mirrored = np.ascontiguousarray(own.grey[:, ::-1])
        for view in (own, Likeness(mirrored, own.layouts, *_features(mirrored))):
            if len(view.points) < _FEWEST_POINTS:
                continue
            nearest, squares = index.knnSearch(view.descriptors.astype(np.float32), 6, params={"checks": 64})
            votes = np.bincount(owners[nearest[squares < 0.6 * squares[:, -1:]].astype(int)], minlength=len(second))
            for other in map(int, np.argsort(-votes)[:_CANDIDATES]):
                if (number, other) not in found and votes[other] >= 4 and _overlap(view, second[other]):
                    found.add((number, other))
    return found


def _overlap(own: Likeness, other: Likeness) -> bool:
    """Whether one shift, turn and scale takes many features onto their matches, and the pixels then agree too."""
    if len(other.points) < _FEWEST_POINTS:
        return False
    matches = cv2.BFMatcher().knnMatch(own.descriptors.astype(np.float32), other.descriptors.astype(np.float32), 2)
    good = {best.trainIdx: best.queryIdx for best, second in matches if best.distance < 0.8 * second.distance}
    if len(good) < _FEWEST_POINTS:
        return False
    transform, inliers = cv2.estimateAffinePartial2D(own.points[list(good.values())], other.points[list(good)])
    if transform is None or inliers.sum() < _FEWEST_POINTS:
        return False
    source, target = own.grey, other.grey
    if np.hypot(*transform[0, :2]) > 1:  # compare at the coarser of the two scales
        source, target, transform = target, source, cv2.invertAffineTransform(transform)
    warped, covered = (cv2.warpAffine(image, transform, target.shape[::-1]) for image in (source, np.ones_like(source)))
    inside = cv2.erode(covered, np.ones((9, 9), np.uint8)) > 0
    ours, theirs = _detail(warped)[inside], _detail(target)[inside]
    return bool(ours @ theirs > _SAME_DETAIL * np.linalg.norm(ours) * np.linalg.norm(theirs))
