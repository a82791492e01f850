from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap, permutation_test

from udctoolbox.evaluation.leaderboard.statistics import by_scene, intervals, paired_p


def totals(entries, scenes, seed, frames=1):
    """Scenes of 1 to ``frames`` images, some far harder than others."""
    rng = np.random.default_rng(seed)
    sizes = np.tile(rng.integers(1, frames + 1, scenes), (entries, 1))
    scores = rng.normal(30, 3, scenes) + rng.normal(0, 0.2, (entries, 1)) + rng.normal(0, 1, sizes.shape)
    return np.stack([scores * sizes, sizes], 1)


def scipys_p(first, second):
    return permutation_test((first - second,), np.mean, permutation_type="samples", rng=1).pvalue


@given(st.sampled_from([6, 7, 10, 13, 14, 60]), st.integers(0, 999))
def test_p_values_equal_scipys(scenes, seed):
    scores = totals(3, scenes, seed, frames=3)
    expected = {(a, b): scipys_p(scores[a, 0], scores[b, 0]) for a, b in combinations(range(3), 2)}
    assert paired_p(scores) == pytest.approx(expected, abs=1e-12 if scenes <= 13 else 0.04)


@given(st.integers(10, 100), st.integers(0, 999))
def test_intervals_equal_scipys(scenes, seed):
    def mean(sums, sizes, axis):
        return sums.sum(axis) / sizes.sum(axis)

    scores = totals(2, scenes, seed, frames=4)
    for column, bounds in zip(scores, intervals(scores), strict=True):
        low, high = bootstrap(tuple(column), mean, paired=True, method="percentile", rng=1).confidence_interval
        assert bounds == pytest.approx((low, high), abs=0.05 * (high - low))


@pytest.mark.parametrize("scenes", [6, 500])
def test_equal_entries_tie_and_a_win_on_every_scene_has_the_least_p(scenes):
    scores = totals(1, scenes, 0).repeat(3, 0)
    scores[2, 0] += 1e-6
    least = 2 / 2**6 if scenes == 6 else 1e-4
    assert paired_p(scores) == pytest.approx({(0, 1): 1, (0, 2): least, (1, 2): least})


def test_a_row_does_not_depend_on_the_others_and_skips_scenes_without_its_score():
    scores = totals(5, 40, 0)
    scores[0, :, 5:] = scores[1, :, :10] = 0
    bounds, p = intervals(scores), paired_p(scores)
    assert bounds[0] is None and p[0, 4] is None
    assert bounds[1] == pytest.approx(intervals(scores[1:2, :, 10:])[0])
    assert bounds[4] == pytest.approx(intervals(scores[4:])[0])
    assert p[1, 2] == paired_p(scores[1:3, :, 10:])[0, 1] and p[3, 4] == paired_p(scores[3:])[0, 1]


def test_a_clips_frames_are_summed():
    images = [{"fingerprint": name, "psnr": psnr} for name, psnr in (("a", 20), ("b", 30), ("c", None))]
    assert by_scene(images, "psnr", {"a": 1, "b": 1, "c": 0}, 2).tolist() == [[0, 50], [0, 2]]
