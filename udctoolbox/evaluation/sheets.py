"""What is known of the scores on one pair, and its copy in the cache."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from udctoolbox.core.caches import Memo, digest
from udctoolbox.data.pairs import Pair, fingerprint
from udctoolbox.evaluation.entries import Entry, is_grey
from udctoolbox.evaluation.protocols import Scores
from udctoolbox.evaluation.stamps import image_stamp

_MOST_OUTPUTS = 256  # a pair's file forgets the oldest beyond these


class Sheet:
    """The entries' scores on one pair. One file holds them all, each under a stamp of its output and of its metric.

    ``metrics`` gives each score's stamp, or ``None`` if it must not be cached. Files are stamped before they are read,
    so one that changes in between is scored again the next time.
    """

    def __init__(
        self, pair: Pair, entries: Sequence[Entry], metrics: Mapping[str, str | None], memo: Memo, settings: object
    ) -> None:
        self.pair, self._metrics, self._memo = pair, metrics, memo
        self.stamps = {entry: entry.stamp(pair) if memo.enabled else None for entry in entries}
        images = [image for image in (pair.degraded, pair.clean, pair.mask) if image and memo.enabled]
        self.key = digest([image_stamp(image) for image in images], settings)
        cached = self._cached()
        self.facts: dict[str, Any] = cached.get("facts", {})
        """The pair's own fields of ``ScoredImage``, once it has been read."""
        self._bits: int | None = None
        self.scores: dict[Entry, Scores] = {entry: {} for entry in entries}
        for entry in entries:
            self._recall(entry, cached)

    def describe(self, degraded: np.ndarray, clean: np.ndarray, mask: np.ndarray | None) -> None:
        """Fill in ``facts``. A model may know the pair as grey, or, in format 1, turned upright."""
        geometry, halves, aliases = self.pair.degraded.header().geometry, (degraded, clean), []
        if geometry.turn or geometry.mirror:
            aliases.append(fingerprint(*map(geometry.from_sensor, halves)))
        if is_grey(degraded):
            aliases.append(fingerprint(*(half[..., :1] for half in halves)))
        counted = 1.0 if mask is None else float(mask.mean())
        self.facts = {"fingerprint": fingerprint(*halves), "counted": counted, "aliases": aliases}
        if self.pair.clean.bits and np.uint16 in (degraded.dtype, clean.dtype):
            self._bits = self.pair.clean.bits()

    def missing(self, entry: Entry) -> list[str]:
        return [key for key in self._metrics if key not in self.scores[entry]]

    def unfinished(self) -> list[Entry]:
        return [entry for entry, scores in self.scores.items() if len(scores) < len(self._metrics)]

    def recognise(self, entry: Entry, output: np.ndarray) -> None:
        """A model without a stamp must be run, but an output that it has given before need not be scored again."""
        if self._memo.enabled and self.stamps[entry] is None:
            self.stamps[entry] = fingerprint(output)
            self._recall(entry, self._cached())

    def save(self) -> None:
        outputs = self._cached().get("outputs", {})  # another process may have added some
        for entry, scores in self.scores.items():
            if (stamp := self.stamps[entry]) and scores:
                new = {self._metrics[key]: value for key, value in scores.items() if self._metrics[key]}
                outputs[stamp] = outputs.pop(stamp, {}) | new
        newest = dict(list(outputs.items())[-_MOST_OUTPUTS:])
        self._memo.put(self.key, {"facts": self.facts, "bits": self._bits, "outputs": newest})

    def _cached(self) -> dict[str, Any]:
        """How many bits a 16-bit file holds is judged from its whole set, so other files can change its scores."""
        cached, bits = self._memo.get(self.key), self.pair.clean.bits
        return {} if cached.get("bits") and bits and cached["bits"] != bits() else cached

    def _recall(self, entry: Entry, cached: Mapping[str, Any]) -> None:
        known = cached.get("outputs", {}).get(self.stamps[entry], {})
        self.scores[entry] = {key: known[stamp] for key, stamp in self._metrics.items() if stamp in known}
