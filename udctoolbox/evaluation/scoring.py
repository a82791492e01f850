"""Scoring entries on a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from udctoolbox.core.caches import Memo, digest
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.layouts import SCORING, PairSet, require_set
from udctoolbox.data.pairs import Pair, fingerprint
from udctoolbox.evaluation.entries import INPUT, Entry, open_entry
from udctoolbox.evaluation.protocols import Scorer, Scores, protocol_for
from udctoolbox.evaluation.results import Result, ScoredImage, make_result
from udctoolbox.evaluation.stamps import code_stamp, image_stamp
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.images import to_tensor
from udctoolbox.registry import METRICS
from udctoolbox.zoo.loading import ModelLike

_TOGETHER = 6  # outputs that are held at once, and share the work on their reference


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
    evaluator = Evaluator.open(data, protocol, metrics, split, display, device, Memo(Path(), enabled=False))
    runtime = Runtime(precision, self_ensemble)
    (result,) = evaluator.score([open_entry(entry, evaluator.pairs, evaluator.device, runtime)])
    if runtime.used:
        result |= {"precision": "+".join(sorted(runtime.used)), "self_ensemble": self_ensemble}
    if seen := len(result["seen_in_training"]):
        total = len(evaluator.pairs)
        note(f"{result['entry']} was trained on {seen} of these {total} pairs, so its scores are too high.")
    return result


@dataclass
class Evaluator:
    """A dataset under a protocol."""

    path: str
    found: PairSet
    pairs: list[Pair]
    scorer: Scorer
    device: torch.device
    memo: Memo
    on_output: Callable[[Entry, Pair, np.ndarray], object] = lambda entry, pair, pixels: None

    @classmethod
    def open(
        cls,
        data: PathLike,
        protocol: str | None,
        metrics: Sequence[str],
        split: str | None,
        display: str | None,
        device: Device,
        memo: Memo,
    ) -> "Evaluator":
        found = require_set(data, [split] if split else SCORING, display)
        scorer = Scorer(protocol or protocol_for(found.encoding()), metrics)
        encoding = scorer.protocol.encoding
        if protocol is None and encoding != "unit":
            note(f"Taking {data} to hold {ENCODINGS[encoding].summary}: protocol {scorer.name}. --protocol overrides.")
        return cls(str(data), found, found.pairs(encoding=encoding), scorer, pick_device(device), memo)

    def key(self, entry: Entry, pair: Pair) -> object:
        """What an output's scores depend on, the metrics apart."""
        if not self.memo.enabled:
            return None
        return entry.stamp(pair), image_stamp(pair.degraded), image_stamp(pair.clean), self.scorer.name

    def score(self, entries: Sequence[Entry]) -> list[Result]:
        """A result for each entry. Pairs are read once for all, and not at all if the memo has their scores."""
        everyone = [INPUT, *entries]
        slots = {
            key: digest(config, code_stamp(METRICS.get(config["type"]))) for key, config in self.scorer.configs.items()
        }
        records = {pair.name: [self.memo.get(self.key(entry, pair)) for entry in everyone] for pair in self.pairs}

        def lacking(pair: Pair) -> list[tuple[Entry, dict[str, Any]]]:
            known = zip(everyone, records[pair.name], strict=True)
            return [(entry, record) for entry, record in known if not record.keys() >= set(slots.values())]

        todo = [pair for pair in self.pairs if lacking(pair)]
        with progress_bar() as bar:
            if len(slots) > len(self.scorer.protocol.metrics):  # further metrics may be slow, so refuse a file first
                list(
                    bar.track(
                        read_ahead(lambda p: self._read(p, lacking(p))[0], todo), len(todo), description="Checking"
                    )
                )
            reading = read_ahead(lambda pair: self._read(pair, lacking(pair)[:_TOGETHER]), todo)
            for pair, degraded, clean, stored in bar.track(reading, len(todo), description="Scoring"):
                pair_print = fingerprint(degraded, clean)
                while jobs := lacking(pair)[:_TOGETHER]:
                    outputs = [
                        stored.pop(id(e)) if id(e) in stored else e.output(pair, degraded, clean) for e, _ in jobs
                    ]
                    keys = [key for key, slot in slots.items() if any(slot not in record for _, record in jobs)]
                    images = [to_tensor(pixels, self.device) for pixels in outputs]
                    scores = self.scorer.many(images, to_tensor(clean, self.device), keys)
                    for (entry, record), pixels, row in zip(jobs, outputs, scores, strict=True):
                        record.update({slots[key]: value for key, value in row.items()}, fingerprint=pair_print)
                        self.memo.put(self.key(entry, pair), record)
                        self.on_output(entry, pair, pixels)

        def scores_of(record: dict[str, Any]) -> Scores:
            return {key: record[slot] for key, slot in slots.items()}

        return [
            self._result(
                entry,
                [
                    ScoredImage(name, known[0]["fingerprint"], scores_of(known[index]), scores_of(known[0]))
                    for name, known in records.items()
                ],
            )
            for index, entry in enumerate(entries, 1)
        ]

    def _read(
        self, pair: Pair, jobs: Sequence[tuple[Entry, object]]
    ) -> tuple[Pair, np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """A pair's pixels, and the outputs that need only be decoded, by their entry's ``id``."""
        degraded, clean = pair.pixels()
        stored = {id(entry): entry.output(pair, degraded, clean) for entry, _ in jobs if entry.stored}
        return pair, degraded, clean, stored

    def _result(self, entry: Entry, images: list[ScoredImage]) -> Result:
        dataset = {"path": self.path, "split": self.found.split, "display": self.found.display}
        result, seen = make_result(entry.name, self.scorer.name, dataset, images), set(entry.training_data)
        result["seen_in_training"] = [image.name for image in images if image.fingerprint in seen]
        for image in result["images"]:
            if (scene := self.found.scene(image["name"])) != image["name"]:
                image["scene"] = scene
        return result
