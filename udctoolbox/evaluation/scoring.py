"""Scoring entries on a dataset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from udctoolbox.core.caches import Memo, digest
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, cache_dir
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.layouts import SCORING, require_set
from udctoolbox.data.pairs import Pair, fingerprint
from udctoolbox.evaluation.entries import INPUT, Entry, open_entry
from udctoolbox.evaluation.protocols import Scorer, protocol_for
from udctoolbox.evaluation.results import Result, ScoredImage, make_result
from udctoolbox.evaluation.stamps import code_stamp, image_stamp
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.images import to_tensor
from udctoolbox.registry import METRICS
from udctoolbox.zoo.loading import ModelLike

_TOGETHER = 6  # outputs that are held in memory at once, so that LPIPS passes their clean image through only once
_Job = tuple[Entry, dict[str, Any]]  # an entry, and what is known of its scores on one pair


def evaluate(
    entry: ModelLike,
    data: PathLike,
    *,
    protocol: str | None = None,
    metrics: Sequence[str] = (),
    split: str | None = None,
    display: str | None = None,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> Result:
    """Score a model, a folder of outputs, or a challenge ``results.mat`` or zip, beside the untouched input.

    The protocol is ``standard`` unless the data is recognised as that of another. Where ``data`` has several splits,
    the test split is the default, then the validation split. A model's output is rounded to the clean image's depth,
    so it scores as its saved files would. ``metrics`` adds registered metrics.
    """
    evaluator = Evaluator(data, protocol, metrics, split, display, device)
    runtime = Runtime(precision, self_ensemble)
    (result,) = evaluator.score([open_entry(entry, evaluator.pairs, evaluator.device, runtime)])
    if runtime.used:
        result |= {"precision": "+".join(sorted(runtime.used)), "self_ensemble": self_ensemble}
    if seen := len(result["seen_in_training"]):
        total = len(evaluator.pairs)
        note(f"{result['entry']} was trained on {seen} of these {total} pairs, so its scores are too high.")
    return result


class Evaluator:
    """A dataset under a protocol. With ``cache``, scores are kept on disk for each entry, pair and metric."""

    def __init__(
        self,
        data: PathLike,
        protocol: str | None,
        metrics: Sequence[str],
        split: str | None,
        display: str | None,
        device: Device,
        cache: bool = False,
    ) -> None:
        self.found = found = require_set(data, [split] if split else SCORING, display)
        self.scorer = scorer = Scorer(protocol or protocol_for(found.encoding()), metrics)
        encoding = scorer.protocol.encoding
        if protocol is None and encoding != "unit":
            note(f"Taking {data} to hold {ENCODINGS[encoding].summary}: protocol {scorer.name}. --protocol overrides.")
        self.pairs = found.pairs(encoding=encoding)
        self.dataset = {"path": str(data), "split": found.split, "display": found.display}
        self.device, self.memo = pick_device(device), Memo(cache_dir("leaderboard"), cache)
        self.on_output: Callable[[Entry, Pair, np.ndarray], object] = lambda entry, pair, pixels: None

    def key(self, entry: Entry, pair: Pair) -> object:
        """What an output's scores depend on, the metrics apart."""
        if not self.memo.enabled:
            return None
        return entry.stamp(pair), image_stamp(pair.degraded), image_stamp(pair.clean), self.scorer.name

    def score(self, entries: Sequence[Entry]) -> list[Result]:
        """A result for each entry. Pairs are read once for all, and not at all if the cache has their scores."""
        # A record files each score under a stamp of its metric, so that an edited metric finds none.
        slots = {key: digest(cfg, code_stamp(METRICS.get(cfg["type"]))) for key, cfg in self.scorer.configs.items()}
        jobs = {p.name: [(entry, self.memo.get(self.key(entry, p))) for entry in (INPUT, *entries)] for p in self.pairs}

        def unfinished(pair: Pair) -> list[_Job]:
            return [job for job in jobs[pair.name] if not job[1].keys() >= set(slots.values())]

        todo = list(filter(unfinished, self.pairs))
        with progress_bar() as bar:
            if len(slots) > len(self.scorer.protocol.metrics):  # further metrics may be slow, so find bad files first
                checked = read_ahead(lambda pair: _read(pair, unfinished(pair))[0], todo)
                list(bar.track(checked, len(todo), description="Checking"))
            reading = read_ahead(lambda pair: _read(pair, unfinished(pair)[:_TOGETHER]), todo)
            for pair, degraded, clean, stored in bar.track(reading, len(todo), description="Scoring"):
                pair_print = fingerprint(degraded, clean)
                while batch := unfinished(pair)[:_TOGETHER]:
                    outputs = [stored.pop(e) if e in stored else e.output(pair, degraded, clean) for e, _ in batch]
                    keys = [key for key, slot in slots.items() if any(slot not in record for _, record in batch)]
                    *images, reference = (to_tensor(pixels, self.device) for pixels in (*outputs, clean))
                    scores = self.scorer.many(images, reference, keys)
                    for (entry, record), pixels, row in zip(batch, outputs, scores, strict=True):
                        record.update({slots[key]: value for key, value in row.items()}, fingerprint=pair_print)
                        self.memo.put(self.key(entry, pair), record)
                        self.on_output(entry, pair, pixels)

        def scored(name: str, index: int) -> ScoredImage:
            after, before = ({key: jobs[name][at][1][slot] for key, slot in slots.items()} for at in (index, 0))
            return ScoredImage(name, jobs[name][0][1]["fingerprint"], after, before, scene=self.found.scene(name))

        return [
            make_result(e.name, self.scorer.name, self.dataset, [scored(name, at) for name in jobs], e.training_data)
            for at, e in enumerate(entries, 1)
        ]


def _read(pair: Pair, jobs: Sequence[_Job]) -> tuple[Pair, np.ndarray, np.ndarray, dict[Entry, np.ndarray]]:
    """A pair with its pixels, and the outputs that need only be read."""
    degraded, clean = pair.pixels()
    return pair, degraded, clean, {entry: entry.output(pair, degraded, clean) for entry, _ in jobs if not entry.model}
