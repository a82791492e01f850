"""Scoring entries on a dataset."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from udctoolbox.core.caches import Memo, digest
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, cache_dir
from udctoolbox.core.ranks import gathered, my_share
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.layouts import SCORING, require_set
from udctoolbox.errors import InputError
from udctoolbox.evaluation.captures import find_captures
from udctoolbox.evaluation.clips import evaluate_clips, find_clip_pairs
from udctoolbox.evaluation.consistency import Consistency
from udctoolbox.evaluation.entries import INPUT, Capture, Entry, open_entry
from udctoolbox.evaluation.protocols import CONSISTENCY, Scorer, protocol_for
from udctoolbox.evaluation.results import Result, ScoredImage, ShownResult, make_result
from udctoolbox.evaluation.sheets import Sheet
from udctoolbox.evaluation.stamps import code_stamp, package_was_edited
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.io.images import to_tensor
from udctoolbox.registry import METRICS
from udctoolbox.restorers.wrapped import RestorerLike
from udctoolbox.zoo.loading import ModelLike

_TOGETHER = 6  # outputs that are held in memory at once, so that LPIPS passes their clean image through only once


def evaluate(
    entry: RestorerLike,
    data: PathLike,
    *,
    protocol: str | None = None,
    metrics: Sequence[str] = (),
    camera: ModelLike | None = None,
    split: str | None = None,
    display: str | None = None,
    input_space: str | None = None,
    turn: int = 0,
    mirror: bool = False,
    window: Window | None = None,
    fuse: bool = True,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> Result:
    """Score a model, a folder of outputs, or a challenge ``results.mat`` or zip, beside the untouched input.

    The protocol is ``standard`` unless the data is recognised as that of another. Where ``data`` has several splits,
    the test split is the default, then the validation split. A model's output is rounded to the clean image's depth,
    so it scores as its saved files would. ``metrics`` adds registered metrics. Only the pixels in a pair's mask count.
    ``input_space``, ``turn``, ``mirror`` and ``window`` describe the pairs to a model, as in ``restore``.
    If ``data`` holds captures alone, they get metrics that need no clean image. A ``camera``, or a model that holds
    one, adds the score ``consistency``. Pairs of video files also get the score ``flicker``; ``fuse`` is as in
    ``restore_files``.
    """
    capture = Capture(input_space, Geometry(turn, mirror, window))
    runtime = Runtime(precision, self_ensemble)
    if clips := find_clip_pairs(data):
        if camera or split or display:
            raise InputError("--camera, --split and --display do not apply to video files. Leave them out.")
        scorer = Scorer(protocol or "standard", metrics)
        return cast(Result, ShownResult(evaluate_clips(entry, data, clips, scorer, capture, runtime, fuse, device)))
    evaluator = Evaluator(data, protocol, metrics, split, display, capture, device, camera=camera)
    (result,) = evaluator.score([evaluator.open(entry, runtime)])
    if used := set().union(*gathered(runtime.used)):
        result |= {"precision": "+".join(sorted(used)), "self_ensemble": self_ensemble}
    if seen := len(result["seen_in_training"]):
        total = len(evaluator.pairs)
        note(f"{result['entry']} was trained on {seen} of these {total} pairs, so its scores are too high.")
    return cast(Result, ShownResult(result))


class Evaluator:
    """A dataset under a protocol. With ``cache``, scores are kept on disk for each entry, pair and metric."""

    def __init__(
        self,
        data: PathLike,
        protocol: str | None,
        metrics: Sequence[str],
        split: str | None,
        display: str | None,
        capture: Capture,
        device: Device,
        cache: bool = False,
        camera: ModelLike | None = None,
    ) -> None:
        captures = None if split or display else find_captures(data)
        self.found = found = captures or require_set(data, [split] if split else SCORING, display)
        self.paired, self.protocol = not captures, protocol or protocol_for(found.encoding())
        metrics = [metrics] if isinstance(metrics, str) else metrics
        if captures and (camera is None or find_spec("deepinv")):  # consistency alone needs no extra
            metrics = ["NIQEOpen", *metrics]
        self.scorer = scorer = Scorer(self.protocol, metrics, self.paired)
        if captures:
            advice = " --camera adds how well each result explains its capture." * (camera is None)
            note(f"{data} holds no clean images, so its captures get scores that need none.{advice}")
        encoding = scorer.protocol.encoding
        if protocol is None and encoding != "unit":
            note(f"Taking {data} to hold {ENCODINGS[encoding].summary}: protocol {scorer.name}. --protocol overrides.")
        self.pairs = found.pairs(encoding=encoding)
        self.dataset: dict[str, Any] = {"path": str(data), "split": found.split, "display": found.display}
        self.dataset |= {} if self.paired else {"paired": False}
        self.dataset |= {"simulated": True} if self.pairs[0].simulated else {}
        self.capture, self.device = capture, pick_device(device)
        self.consistency = None if camera is None else Consistency(camera, capture, self.device)
        self.memo = Memo(cache_dir("leaderboard"), cache and not package_was_edited())
        self.sheets: dict[str, Sheet] = {}
        self.on_output: Callable[[Entry, Sheet, np.ndarray], object] = lambda entry, sheet, pixels: None

    @property
    def columns(self) -> list[str]:
        return [*self.scorer.configs, *[CONSISTENCY] * bool(self.consistency)]

    def open(self, entry: RestorerLike, runtime: Runtime | None = None) -> Entry:
        return open_entry(entry, self.pairs, self.device, runtime or Runtime(), self.capture)

    def score(self, entries: Sequence[Entry]) -> list[Result]:
        """A result for each entry. Pairs are read once for all, and not at all if the cache has their scores."""
        stamps: dict[str, str | None] = dict.fromkeys(self.columns)
        for key, config in self.scorer.configs.items():
            if self.memo.enabled and (code := code_stamp([METRICS.get(config["type"])])):
                stamps[key] = digest(config, code)
        if self.consistency and self.memo.enabled and (code := code_stamp([Consistency])):
            stamps[CONSISTENCY] = digest(self.consistency.fingerprint, self.consistency.info.input_space, code)
        settings = self.scorer.name, self.capture
        self.sheets = {pair.name: Sheet(pair, [INPUT, *entries], stamps, self.memo, settings) for pair in self.pairs}
        share = [self.sheets[name] for name in my_share(list(self.sheets))]
        todo = [sheet for sheet in share if sheet.unfinished()]
        with progress_bar() as bar:
            if len(stamps) > len(self.scorer.protocol.metrics):  # further metrics may be slow, so find bad files first
                checked = read_ahead(lambda sheet: _read(sheet, sheet.unfinished()).sheet, todo)
                list(bar.track(checked, len(todo), description="Checking"))
            reading = read_ahead(lambda sheet: _read(sheet, sheet.unfinished()[:_TOGETHER]), todo)
            for read in bar.track(reading, len(todo), description="Scoring"):
                self._fill(read)
        for part in gathered({sheet.pair.name: (sheet.facts, list(sheet.scores.values())) for sheet in share}):
            for name, (facts, scores) in part.items():
                sheet = self.sheets[name]
                sheet.facts, sheet.scores = facts, dict(zip(sheet.scores, scores, strict=True))
        return [self._result(entry) for entry in entries]

    def _fill(self, read: "_Read") -> None:
        sheet, degraded, clean, mask, stored = read
        counted = None if mask is None else torch.from_numpy(np.ascontiguousarray(mask))
        linear = sheet.pair.degraded.header().encoding.curve == "linear"
        while batch := sheet.unfinished()[:_TOGETHER]:
            outputs = {e: stored.pop(e) if e in stored else e.output(sheet.pair, degraded, clean) for e in batch}
            by_need: dict[tuple[str, ...], list[Entry]] = {}
            for entry, pixels in outputs.items():
                sheet.recognise(entry, pixels)
                self.on_output(entry, sheet, pixels)
                by_need.setdefault(tuple(sheet.missing(entry)), []).append(entry)
            for keys, group in by_need.items():
                *images, reference = (
                    to_tensor(pixels, self.device) for pixels in (*(outputs[e] for e in group), clean)
                )
                rows = self.scorer.many(images, reference, [key for key in keys if key != CONSISTENCY], counted, linear)
                if self.consistency and CONSISTENCY in keys:
                    for row, value in zip(rows, self.consistency(sheet.pair, images, degraded), strict=True):
                        row[CONSISTENCY] = value
                for entry, scores in zip(group, rows, strict=True):
                    sheet.scores[entry] |= scores
        sheet.save()

    def _result(self, entry: Entry) -> Result:
        images = []
        for name, sheet in self.sheets.items():
            after, before = ({key: sheet.scores[e][key] for key in self.columns} for e in (entry, INPUT))
            aliases = [*sheet.facts["aliases"], *(sheet.pair.origin or ())[:1]]
            facts: dict[str, Any] = sheet.facts | {"aliases": aliases, "scene": self.found.scene(name)}
            images.append(ScoredImage(name, scores=after, input=before, **facts))
        result = make_result(entry.name, self.scorer.name, self.dataset, images, entry.training_data)
        return result | {"camera": self.consistency.fingerprint} if self.consistency else result


class _Read(NamedTuple):
    sheet: Sheet
    degraded: np.ndarray
    clean: np.ndarray
    mask: np.ndarray | None
    stored: dict[Entry, np.ndarray]
    """The outputs that need no model."""


def _read(sheet: Sheet, entries: Sequence[Entry]) -> _Read:
    pair = sheet.pair
    (degraded, clean), mask = pair.pixels(), pair.valid()
    if pair.mask and mask is not None and not mask.any():
        raise InputError(f"{pair.mask.label} leaves no pixel of the pair {pair.name} to score. Remove that pair.")
    sheet.describe(degraded, clean, mask)
    stored = {entry: entry.output(pair, degraded, clean) for entry in entries if entry.model is None}
    return _Read(sheet, degraded, clean, mask, stored)
