"""Decoded pairs as memory-mapped arrays, from which a crop costs a few hundred times less than from a PNG."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from udctoolbox.core.caches import file_stamp
from udctoolbox.core.console import progress_bar
from udctoolbox.core.files import atomic_path, write_text
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.pairs import LazyImage, Pair, fingerprint, scene_fingerprint


@dataclass(frozen=True)
class CachedPair:
    """A pair in the cache."""

    name: str
    degraded: Path
    clean: Path
    shape: tuple[int, int, int]
    fingerprint: str
    scene: str
    """The fingerprint of the clean image alone, mirrored or not."""

    def pair(self, peak: float) -> Pair:
        return Pair(self.name, LazyImage.of_file(self.degraded), LazyImage.of_file(self.clean), peak)


def cache_pairs(pairs: Sequence[Pair], folder: Path) -> list[CachedPair]:
    """Decode and check every pair that ``folder`` does not hold yet."""
    with progress_bar() as bar:
        cached = read_ahead(lambda pair: _cache_pair(pair, folder), pairs, ahead=4)
        return list(bar.track(cached, len(pairs), description="Reading pairs"))


def _cache_pair(pair: Pair, folder: Path) -> CachedPair:
    stamps = [(half.label, file_stamp(half.file) if half.file else None) for half in (pair.degraded, pair.clean)]
    key = hashlib.sha256(repr(stamps).encode()).hexdigest()[:20]
    paths, record = (folder / f"{key}-degraded.npy", folder / f"{key}-clean.npy"), folder / f"{key}.json"
    if not all(path.exists() for path in (record, *paths)):
        degraded, clean = pair.pixels()
        save_array(paths[0], degraded)
        save_array(paths[1], clean)
        write_text(record, json.dumps([clean.shape, fingerprint(degraded, clean), scene_fingerprint(clean)]))
    shape, pair_print, scene_print = json.loads(record.read_text())
    return CachedPair(pair.name, *paths, tuple(shape), pair_print, scene_print)


def save_array(path: Path, array: np.ndarray) -> None:
    with atomic_path(path) as partial:
        np.save(partial, np.ascontiguousarray(array))


def array_opener() -> Callable[[Path], np.ndarray]:
    """A function that maps cached arrays and keeps the latest open; each costs a file descriptor."""
    return lru_cache(maxsize=512)(lambda path: np.asarray(np.load(path, mmap_mode="r")))
