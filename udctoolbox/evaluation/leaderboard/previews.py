"""Pictures of the entries' outputs, and their copies in the cache."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from torch import Tensor

from udctoolbox.data.pairs import Pair
from udctoolbox.evaluation.entries import INPUT, Entry
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME
from udctoolbox.evaluation.scoring import Evaluator
from udctoolbox.evaluation.sheets import Sheet
from udctoolbox.io.images import to_tensor
from udctoolbox.reports.pictures import Picture

_KEPT_PAIRS = 32
CLEAN = Entry("clean (reference)", lambda pair, degraded, clean: clean, lambda pair: "clean")


class Previews:
    """On a small dataset a model's pictures are kept as it is scored, so that the page need not run it again."""

    def __init__(self, evaluator: Evaluator, entries: Sequence[Entry]) -> None:
        self.evaluator = evaluator
        self.entries = {entry.name: entry for entry in reversed(entries)} | {INPUT_NAME: INPUT}
        """The first run of each row."""
        if len(evaluator.pairs) <= _KEPT_PAIRS and evaluator.memo.enabled:
            evaluator.on_output = self._keep

    def _keep(self, entry: Entry, sheet: Sheet, pixels: np.ndarray) -> None:
        memo, key = self.evaluator.memo, _key(entry, sheet)
        if entry.model is not None and entry is self.entries[entry.name] and memo.read(key) is None:
            memo.put(key, self._picture(sheet.pair, pixels)._asdict())

    def _picture(self, pair: Pair, pixels: np.ndarray) -> Picture:
        return Picture.of(upright(pair, pixels), self.space(pair))

    def space(self, pair: Pair) -> str:
        return self.evaluator.capture.input_space or pair.space() or "srgb"

    def score(self, name: str, entry: Entry, metric: str) -> float | None:
        return self.evaluator.sheets[name].scores.get(entry, {}).get(metric)

    def pictures(self, name: str, entries: Sequence[Entry]) -> list[Picture]:
        """Each entry's output for the pair of this name."""
        sheet, memo, pictures = self.evaluator.sheets[name], self.evaluator.memo, []
        halves = cache(sheet.pair.pixels)
        for entry in entries:
            if not (fields := memo.get(key := _key(entry, sheet))):
                fields = self._picture(sheet.pair, entry.output(sheet.pair, *halves()))._asdict()
                if entry.stamp(sheet.pair) == sheet.stamps.get(entry, "clean"):  # else it may have changed since
                    memo.put(key, fields)
            pictures.append(Picture(**fields))
        return pictures


def _key(entry: Entry, sheet: Sheet) -> object:
    return "preview", sheet.key, sheet.stamps.get(entry, "clean")


def upright(pair: Pair, pixels: np.ndarray) -> Tensor:
    """Pixels that lie as on the sensor, as an image (C, H, W) that is turned as the pair's files are shown."""
    return to_tensor(pair.degraded.header().geometry.from_sensor(pixels))
