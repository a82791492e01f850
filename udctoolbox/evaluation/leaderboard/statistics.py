"""How far a mean can be trusted, and whether two differ. The unit is the scene: a clip's frames count once.

Resamples depend only on the number of scenes, so all entries share them and a whole board takes a few matrix products.
An entry's interval, and the verdict on two entries, do not depend on who else is listed.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

LEVEL = 0.05
FEWEST_SCENES = 6
"""With five, not even a win on every one is significant: 2 / 2**5 is above ``LEVEL``."""
_RESAMPLES = 9999
_LEAST_P = 1 / (_RESAMPLES + 1)
_BATCH_VALUES = 1 << 18  # resamples are drawn in batches of about this many numbers, which bounds memory


def by_scene(images: Sequence[Mapping[str, Any]], metric: str, scenes: Mapping[str, int], count: int) -> np.ndarray:
    """The sum and the number (2, count) of each scene's scores. ``scenes`` numbers each fingerprint's scene."""
    scored = [image for image in images if image.get(metric) is not None]
    places = np.array([scenes[image["fingerprint"]] for image in scored], int)
    sums = np.bincount(places, [image[metric] for image in scored], count)
    return np.stack([sums, np.bincount(places, minlength=count)], dtype=float)


def intervals(totals: np.ndarray) -> list[tuple[float, float] | None]:
    """For totals (columns, 2, scenes), each mean's 95 % percentile bootstrap interval; ``None`` for too few scenes."""
    found: dict[int, tuple[float, float]] = {}
    for scored, columns in _groups(totals[:, 1] > 0):
        count, rng, means = int(scored.sum()), np.random.default_rng(0), []
        sums, sizes = (totals[columns, half][:, scored] for half in (0, 1))
        sizes, size_of = np.unique(sizes, axis=0, return_inverse=True)  # nearly always one row serves all columns
        for batch in _batches(_RESAMPLES, count):
            drawn = rng.integers(count, size=(len(batch), count)) + count * np.arange(len(batch))[:, None]
            times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).T.astype(float)
            means.append(sums @ times_drawn / (sizes @ times_drawn)[size_of.ravel()])
        lows, highs = np.quantile(np.hstack(means), (LEVEL / 2, 1 - LEVEL / 2), axis=1).tolist()
        found |= zip(columns, zip(lows, highs, strict=True), strict=True)
    return [found.get(column) for column in range(len(totals))]


def paired_p(totals: np.ndarray) -> dict[tuple[int, int], float | None]:
    """For totals (entries, 2, scenes), each two entries' two-sided p-value; ``None`` for too few scenes.

    The permutation test swaps the two on a random half of the scenes, which flips those differences' signs. It is
    exact if there are at most ``_RESAMPLES`` ways to do that. Since s(a - b) = sa - sb, each entry is summed only once.
    """
    sums, sizes = totals[:, 0], totals[:, 1]
    pairs = list(combinations(range(len(totals)), 2))
    found: dict[tuple[int, int], float | None] = dict.fromkeys(pairs)
    for shared, members in _groups((sizes[a] > 0) & (sizes[a] == sizes[b]) for a, b in pairs):
        count, rng, values = int(shared.sum()), np.random.default_rng(0), sums[:, shared]
        exact, signed = 2**count <= _RESAMPLES, [values.sum(1, keepdims=True)]  # the first sum is the observed one
        for batch in _batches(2**count - 1 if exact else _RESAMPLES, count):
            if exact:
                flips = (batch[:, None] + 1) >> np.arange(count) & 1
            else:
                flips = rng.integers(2, size=(len(batch), count), dtype=bool)
            signed.append(values @ np.where(flips, -1.0, 1.0).T)
        null, rounding = np.hstack(signed), 1e-13 * np.abs(values).sum(1)
        for a, b in (pairs[member] for member in members):
            gaps = np.abs(null[a] - null[b])
            found[a, b] = float(np.mean(gaps >= gaps[0] - rounding[a] - rounding[b]))
    return found


def seeded_p(totals: np.ndarray, runs: Sequence[Sequence[float] | None]) -> float | None:
    """The two-sided p-value of two methods, from the totals (2, 2, scenes) of their mean run and each run's mean score.

    The difference d has a variance v1 over scenes and v2 over seeds, the latter pooled from both methods. A method
    whose runs are ``None`` has no seed, as the input. p is the level at which d^2 = v1 t1^2 + v2 t2^2, for the two
    terms' own t quantiles (Banerjee 1961). Welch's approximation exceeds its level when there are this few seeds.
    """
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    shared = (totals[0, 1] > 0) & (totals[0, 1] == totals[1, 1])
    if (count := int(shared.sum())) < FEWEST_SCENES:
        return None
    gaps, sizes = (totals[0, 0] - totals[1, 0])[shared], totals[0, 1][shared]
    gap = gaps.sum() / sizes.sum()
    over_scenes = np.square(gaps - gap * sizes).sum() * count / (count - 1) / sizes.sum() ** 2
    seeded = [means for means in runs if means]
    freedom = sum(len(means) - 1 for means in seeded)
    over_seeds = sum(len(m) * np.var(m) for m in seeded) / freedom * sum(1 / len(m) for m in seeded)

    def excess(p: float) -> float:
        return over_scenes * stdtrit(count - 1, p / 2) ** 2 + over_seeds * stdtrit(freedom, p / 2) ** 2 - gap**2

    if excess(1) >= 0:
        return 1.0
    return _LEAST_P if excess(_LEAST_P) <= 0 else float(brentq(excess, _LEAST_P, 1))


def _groups(selections: Iterable[np.ndarray]) -> list[tuple[np.ndarray, list[int]]]:
    """Each distinct selection of enough scenes, with the places where it occurs."""
    groups: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for place, selection in enumerate(selections):
        groups.setdefault(selection.tobytes(), (selection, []))[1].append(place)
    return [group for group in groups.values() if group[0].sum() >= FEWEST_SCENES]


def _batches(resamples: int, scenes: int) -> list[np.ndarray]:
    return np.array_split(np.arange(resamples), min(resamples, resamples * scenes // _BATCH_VALUES + 1))
