"""Sharing a kernel's work among threads, and merging their parts of ACA's softmax."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy import ndarray


class Crew(ThreadPoolExecutor):
    """``count`` threads, of which the caller's is the first."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count

    def each(self, work: Callable[[int], None], most: int | None = None) -> None:
        """Call ``work(thread)`` in every thread, or in ``most`` of them, and wait for all."""
        others = self.map(work, range(1, min(self.count, most or self.count)))
        work(0)
        list(others)


def merge_softmax(parts: ndarray) -> tuple[ndarray, ndarray]:
    """The softmax-weighted mean (..., channels), and the log of the weights' sum (..., 1).

    ``parts`` is (..., channels + 2, parts), as ``pool_row`` leaves it: each part's weighted sums, then the sum of its
    weights, then its highest score, relative to which the weights were taken.
    """
    best = parts[..., -1, :].max(-1, keepdims=True)
    totals = (parts[..., :-1, :] * np.exp(parts[..., -1, :] - best)[..., None, :]).sum(-1)
    return totals[..., :-1] / totals[..., -1:], best + np.log(totals[..., -1:])
