"""Scoring, costing and ranking several entries."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, device_name
from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.entries import Capture, Entry
from udctoolbox.evaluation.leaderboard.boards import Scored, board_key, find_column, make_boards
from udctoolbox.evaluation.leaderboard.lineup import Data, Entries, fill_in, find_datasets, line_up
from udctoolbox.evaluation.leaderboard.previews import Previews
from udctoolbox.evaluation.leaderboard.published import PUBLISHED
from udctoolbox.evaluation.leaderboard.standings import Standings
from udctoolbox.evaluation.protocols import Scorer, asked_metric
from udctoolbox.evaluation.scoring import Evaluator
from udctoolbox.inference.cost import MACS_SIZE, measure
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.zoo.loading import ModelLike


def leaderboard(
    entries: Entries,
    data: Data = None,
    *,
    protocol: str | None = None,
    metrics: Sequence[str] = (),
    camera: ModelLike | None = None,
    lpips: bool = True,
    rank_by: str | None = None,
    published: Sequence[str] = (),
    split: str | None = None,
    display: str | Sequence[str] | None = None,
    input_space: str | None = None,
    turn: int = 0,
    mirror: bool = False,
    window: Window | None = None,
    cache: bool = True,
    device: Device = None,
) -> Standings:
    """Rank models, folders of outputs, challenge submissions and saved ``.json`` results, beside the input.

    A mapping, or ``"NAME=PATH"``, names the rows. Entries with one name, or a list under a name, are the seeds of one
    row. All but saved results are scored on ``data`` as by ``evaluate``; without ``data``, a work dir stands for its
    ``result.json``. Each protocol and set of images gets a board of its own. With several folders or displays,
    ``{data}`` in the path of an entry or of the camera stands for each one's name, and an entry may also map those
    names to models.

    ``rank_by`` names a score or its metric, which is then added to ``metrics``; by default it is PSNR, or NIQE on
    captures alone. ``published`` quotes the literature on ``"toled"``, ``"poled"`` or ``"synth"``. With ``cache``, an
    output that was scored before is not scored again, and a built-in model's file is neither run nor timed again.
    """
    for name in set(published) - PUBLISHED.keys():
        raise unknown("dataset with published scores", name, PUBLISHED)
    datasets = find_datasets(data, display)
    contenders = line_up(entries, datasets)
    saved = [Scored({**run.saved, "entry": run.name}) for run in contenders if run.saved]
    if camera is not None and len(saved) == len(contenders):
        raise InputError("--camera cannot change saved results. Give models or outputs, and --data.")

    jobs = []  # all are opened first, so that a wrong entry is found before any is scored
    for dataset in datasets:
        if fresh := [run for run in contenders if run.dataset is dataset]:
            capture = Capture(input_space, Geometry(turn, mirror, window))
            own = fill_in(camera, dataset)
            evaluator = Evaluator(dataset.path, protocol, metrics, split, dataset.display, capture, device, cache, own)
            evaluator.dataset |= {"name": dataset.name}
            jobs.append((evaluator, [replace(evaluator.open(run.entry), name=run.name) for run in fresh]))
            extra = ["LPIPS"] if lpips and evaluator.paired and _suits_lpips(evaluator) else []
            extra += [config["type"] for config in evaluator.scorer.configs.values()]
            extra += filter(None, [rank_by and asked_metric(rank_by)])
            evaluator.scorer = Scorer(evaluator.protocol, extra, evaluator.paired)
            if rank_by:
                find_column(rank_by, [*evaluator.columns, *(key for run in saved for key in run.result["mean"])])

    scored, previews = [], {}
    for evaluator, opened in jobs:
        pictures = Previews(evaluator, opened)
        for entry, result in zip(opened, evaluator.score(opened), strict=True):
            scored.append(Scored(result, _cost(entry, evaluator) if entry is pictures.entries[entry.name] else None))
        if board_key(result) in previews:
            raise InputError(f"{evaluator.dataset['name']} holds the same images as another of the datasets.")
        previews[board_key(result)] = pictures

    boards = make_boards(scored + saved, rank_by)
    if len(boards) > max(1, len(jobs)):
        note(f"The entries differ in protocol or data, so they are ranked apart, on {len(boards)} boards.")
    quoted = [row for name in dict.fromkeys(published) for row in PUBLISHED[name]]
    return Standings(list(boards.values()), quoted, [previews.get(key) for key in boards])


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
