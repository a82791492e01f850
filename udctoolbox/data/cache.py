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

_VERSION = 2
"""Of the way that files are decoded."""
_PARTS = ("degraded", "clean", "mask")


@dataclass(frozen=True)
class CachedPair:
    """A pair in the cache."""

    name: str
    degraded: Path
    clean: Path
    shape: tuple[int, int, int]
    fingerprint: str
    scene: str
    """The fingerprint of the clean image alone, mirrored or not, from before any alignment."""
    mask: Path | None = None
    """(H, W) of bool: the pixels that count, unless all do."""
    origin: str | None = None
    """The pair's fingerprint from before it was aligned."""

    def pair(self, peak: float) -> Pair:
        degraded, clean = LazyImage.of_file(self.degraded), LazyImage.of_file(self.clean)
        mask = LazyImage.of_file(self.mask) if self.mask else None
        origin = (self.origin, self.scene) if self.origin else None
        return Pair(self.name, degraded, clean, peak, mask=mask, origin=origin, grey=self.shape[2] == 1)


def cache_pairs(pairs: Sequence[Pair], folder: Path) -> list[CachedPair]:
    """Decode and check every pair that ``folder`` does not hold yet."""
    with progress_bar() as bar:
        cached = read_ahead(lambda pair: _cache_pair(pair, folder), pairs, ahead=4)
        return list(bar.track(cached, len(pairs), description="Reading pairs"))


def _cache_pair(pair: Pair, folder: Path) -> CachedPair:
    images = [image for image in (pair.degraded, pair.clean, pair.mask) if image]
    # An image that is computed has no file to stamp, so its pixels stand in.
    stamps = [(image.label, file_stamp(image.file) if image.file else fingerprint(image.decode())) for image in images]
    key = hashlib.sha256(repr((_VERSION, stamps, pair.peak, pair.encoding, pair.grey)).encode()).hexdigest()[:20]
    paths, record = [folder / f"{key}-{part}.npy" for part in _PARTS[: len(images)]], folder / f"{key}.json"
    if not all(path.exists() for path in (record, *paths)):
        degraded, clean = pair.pixels()
        for path, array in zip(paths, (degraded, clean, pair.valid()), strict=False):
            save_array(path, np.asarray(array))
        write_text(record, json.dumps([clean.shape, fingerprint(degraded, clean), scene_fingerprint(clean)]))
    shape, pair_print, scene_print = json.loads(record.read_text())
    origin, scene = pair.origin or (None, scene_print)
    mask = paths[2] if pair.mask else None
    return CachedPair(pair.name, paths[0], paths[1], tuple(shape), pair_print, scene, mask, origin)


def save_array(path: Path, array: np.ndarray) -> None:
    with atomic_path(path) as partial:
        np.save(partial, np.ascontiguousarray(array))


def array_opener() -> Callable[[Path], np.ndarray]:
    """A function that maps cached arrays and keeps the latest open; each costs a file descriptor."""
    return lru_cache(maxsize=512)(lambda path: np.asarray(np.load(path, mmap_mode="r")))
