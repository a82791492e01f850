"""How far a mean can be trusted, and whether two differ. The unit is the scene: a clip's frames count once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

LEVEL = 0.05
FEWEST_SCENES = 6
"""With five, not even a win on every one is significant: 2 / 2**5 is above ``LEVEL``."""
_RESAMPLES, _BATCH = 9999, 1000


def by_scene(images: Sequence[Mapping[str, Any]], metric: str, scenes: Mapping[str, str]) -> np.ndarray:
    """The sum and the count (2, scenes) of a score, in an order that is the same for all results on the same data.

    ``scenes`` names the scene of each pair's fingerprint.
    """
    totals = {scene: np.zeros(2) for scene in sorted(set(scenes.values()))}
    for image in images:
        if image[metric] is not None:
            totals[scenes[image["fingerprint"]]] += image[metric], 1
    return np.stack(list(totals.values()), 1)


def interval(totals: np.ndarray) -> tuple[float, float] | None:
    """The 95 % percentile bootstrap interval of the mean over images, or ``None`` for too few scenes."""
    sums, counts = totals[:, totals[1] > 0]
    if len(sums) < FEWEST_SCENES:
        return None
    from scipy.stats import bootstrap

    def mean(sums: np.ndarray, counts: np.ndarray, axis: int) -> np.ndarray:
        return sums.sum(axis) / counts.sum(axis)

    options = dict(n_resamples=_RESAMPLES, batch=_BATCH, confidence_level=1 - LEVEL, rng=np.random.default_rng(0))
    low, high = bootstrap((sums, counts), mean, paired=True, method="percentile", **options).confidence_interval
    return float(low), float(high)


def paired_p(first: np.ndarray, second: np.ndarray) -> float | None:
    """The two-sided p-value of a permutation test that swaps the entries on each scene; ``None`` for too few."""
    differences = (first[0] - second[0])[(first[1] > 0) & (first[1] == second[1])]
    if len(differences) < FEWEST_SCENES:
        return None
    from scipy.stats import permutation_test

    options = dict(n_resamples=_RESAMPLES, batch=_BATCH, rng=np.random.default_rng(0))
    return float(permutation_test((differences,), np.mean, permutation_type="samples", **options).pvalue)
