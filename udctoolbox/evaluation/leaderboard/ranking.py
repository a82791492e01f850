"""Scoring, costing and ranking several entries."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch

from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, device_name
from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.entries import Capture, Entry, entry_name
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME, find_column, make_boards
from udctoolbox.evaluation.leaderboard.page import Previews
from udctoolbox.evaluation.leaderboard.published import PUBLISHED
from udctoolbox.evaluation.leaderboard.standings import Standings
from udctoolbox.evaluation.protocols import Scorer, find_metric
from udctoolbox.evaluation.results import Result, read_result
from udctoolbox.evaluation.scoring import Evaluator
from udctoolbox.inference.cost import MACS_SIZE, measure
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.restorers.wrapped import RestorerLike


def leaderboard(
    entries: Sequence[RestorerLike] | Mapping[str, RestorerLike],
    data: PathLike | None = None,
    *,
    protocol: str | None = None,
    metrics: Sequence[str] = (),
    lpips: bool = True,
    rank_by: str = "psnr",
    published: Sequence[str] = (),
    split: str | None = None,
    display: str | None = None,
    input_space: str | None = None,
    turn: int = 0,
    mirror: bool = False,
    window: Window | None = None,
    cache: bool = True,
    device: Device = None,
) -> Standings:
    """Rank models, folders of outputs, challenge submissions and saved ``.json`` results, beside the input.

    A mapping, or ``"NAME=PATH"``, names the rows. All but saved results are scored on ``data`` as by ``evaluate``;
    without ``data``, a work dir stands for its ``result.json``. Each protocol and set of images gets a board of its
    own. ``rank_by`` names a score or its metric, which is then added to ``metrics``. ``published`` quotes the
    literature on ``"toled"``, ``"poled"`` or ``"synth"``. With ``cache``, an output that was scored before is not
    scored again, and a built-in model's unchanged file is neither run nor timed again.
    """
    for name in set(published) - PUBLISHED.keys():
        raise unknown("dataset with published scores", name, PUBLISHED)
    if isinstance(entries, str | Path) or callable(entries):
        entries = [entries]
    named = list(entries.items()) if isinstance(entries, Mapping) else [_split_name(entry) for entry in entries]
    if not named:
        raise InputError("A leaderboard needs at least one entry.")
    saved = [_saved(entry, data) for _, entry in named]
    names = _distinct([name or (r["entry"] if r else entry_name(e)) for (name, e), r in zip(named, saved, strict=True)])
    results: list[Result] = [{**result, "entry": name} for name, result in zip(names, saved, strict=True) if result]
    previews, costs = None, {}

    if fresh := {name: entry for name, (_, entry), result in zip(names, named, saved, strict=True) if not result}:
        if data is None:
            raise InputError(f"{next(iter(fresh))} is not a saved result. To score it, give pairs with --data.")
        capture = Capture(input_space, Geometry(turn, mirror, window))
        evaluator = Evaluator(data, protocol, metrics, split, display, capture, device, cache)
        opened = [replace(evaluator.open(entry), name=name) for name, entry in fresh.items()]
        extra = ["LPIPS"] if lpips and _suits_lpips(evaluator) else []
        extra += [config["type"] for config in evaluator.scorer.configs.values()] + [
            *filter(None, [find_metric(rank_by)])
        ]
        evaluator.scorer = Scorer(evaluator.scorer.name, extra)
        find_column(rank_by, [*evaluator.scorer.configs, *(key for result in results for key in result["mean"])])
        previews = Previews(evaluator, opened)
        results[:0] = evaluator.score(opened)
        costs = {entry.name: _cost(entry, evaluator) for entry in opened}

    boards = make_boards(results, costs, rank_by)
    if len(boards) > 1:
        note(f"The entries differ in protocol or data, so they are ranked apart, on {len(boards)} boards.")
    return Standings(boards, [row for name in dict.fromkeys(published) for row in PUBLISHED[name]], previews)


def _split_name(entry: RestorerLike) -> tuple[str | None, RestorerLike]:
    """``NAME=PATH``, unless that is itself a path. Both may hold ``=``: the split is where an existing path starts."""
    if not isinstance(entry, str) or Path(entry).exists():
        return None, entry
    splits = [(entry[:at], entry[at + 1 :]) for at in range(1, len(entry) - 1) if entry[at] == "="]
    return next((split for split in splits if Path(split[1]).exists()), splits[-1] if splits else (None, entry))


def _saved(entry: RestorerLike, data: PathLike | None) -> Result | None:
    if not isinstance(entry, str | os.PathLike):
        return None
    path = Path(entry) / "result.json" if data is None and (Path(entry) / "result.json").is_file() else Path(entry)
    if path.suffix.lower() != ".json" or path.is_dir():
        return None
    result = read_result(path)
    if result.get("kind", "restorer") != "restorer":
        raise InputError(f"{path} holds the scores of a {result['kind']}, but a leaderboard ranks restorers.")
    return result


def _distinct(names: Sequence[str]) -> list[str]:
    """The names, with " (2)", " (3)" and so on after those that are taken."""
    taken = [INPUT_NAME]
    for name in names:
        taken.append(next(new for new in chain([name], (f"{name} ({n})" for n in count(2))) if new not in taken))
    return taken[1:]


def _suits_lpips(evaluator: Evaluator) -> bool:
    height, width, channels = evaluator.pairs[0].clean.decode().shape
    return channels in (1, 3) and min(height, width) >= 16


def _cost(entry: Entry, evaluator: Evaluator) -> dict[str, Any] | None:
    """Latency is timed at the size that MACs are counted at: a full frame would take a CPU thirty times as long."""
    if entry.model is None:
        return None
    machine = platform.node(), device_name(evaluator.device), torch.get_num_threads(), torch.__version__
    stamp = entry.stamp(evaluator.pairs[0])
    key = "cost", stamp, machine
    if not (stamp and (cost := evaluator.memo.get(key))):
        cost = asdict(measure(entry.model, entry.model.frame_size or (MACS_SIZE, MACS_SIZE), evaluator.device))
        cost["size"] = list(cost["size"])
        if stamp:
            evaluator.memo.put(key, cost)
    return cost
