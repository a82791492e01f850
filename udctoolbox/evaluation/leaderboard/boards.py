"""Ranking results. A board holds those of one protocol on one set of images, and no others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.leaderboard.statistics import LEVEL, by_scene, intervals, paired_p
from udctoolbox.evaluation.protocols import Scores, find_metric, score_key
from udctoolbox.evaluation.results import Result, directions

INPUT_NAME = "input (untouched)"
DIFFERENT, TIED, TOO_FEW = "different", "cannot be told apart", "too few images to say"


@dataclass
class Row:
    """One entry's scores and place."""

    name: str
    mean: Scores
    images: list[dict[str, Any]]
    cost: dict[str, Any] | None = None
    """The fields of ``inference.cost.Cost``, for a model."""
    rank: int | None = None
    unranked: str | None = None
    """Why it has no rank."""
    intervals: dict[str, tuple[float, float] | None] = field(default_factory=dict)


@dataclass
class Comparison:
    """A paired test of two ranked rows, on the score that ranks them."""

    first: str
    second: str
    difference: float
    p: float | None
    verdict: str


@dataclass
class Board:
    """Rows from best to worst, then the unranked ones."""

    protocol: str
    dataset: dict[str, Any]
    metrics: list[str]
    ranked_by: str
    higher_is_better: bool
    scenes: int
    rows: list[Row]
    comparisons: list[Comparison]

    def worst(self, row: Row, count: int) -> list[dict[str, Any]]:
        """A row's worst images."""
        scored = [image for image in row.images if image.get(self.ranked_by) is not None]
        return sorted(scored, key=lambda image: image[self.ranked_by], reverse=not self.higher_is_better)[:count]


def make_boards(results: Sequence[Result], costs: Mapping[str, Any], rank_by: str) -> list[Board]:
    """A board for each protocol and set of pixels among the results, in their order. Costs are by entry."""
    ranked_by = find_column(rank_by, [key for result in results for key in result["mean"]])
    higher = _higher_is_better(ranked_by, results)
    groups: dict[object, list[Result]] = {}
    for result in results:
        masks = frozenset((image["fingerprint"], image["counted"]) for image in result["images"] if "counted" in image)
        groups.setdefault((result["protocol"], result["dataset"]["fingerprint"], masks), []).append(result)
    return [_board(group, costs, ranked_by, higher) for group in groups.values()]


def find_column(spelling: str, keys: Collection[str]) -> str:
    """The score among ``keys`` that is meant by its own name or its metric's, in any case."""
    if matches := [key for key in keys if key.lower() == spelling.lower()]:
        return spelling if spelling in matches else matches[0]
    if not (name := find_metric(spelling)):
        raise unknown("score to rank by", spelling, keys)
    if score_key(name) not in keys:
        raise InputError(f"No saved result has the score {score_key(name)}. Evaluate again with --metric {name}.")
    return score_key(name)


def _higher_is_better(key: str, results: Sequence[Result]) -> bool:
    stated = {r["higher_is_better"][key]: r["entry"] for r in results if key in r["higher_is_better"]}
    if len(stated) > 1:
        raise InputError(
            f"A higher {key} is better for {stated[True]} but worse for {stated[False]}, so different metrics gave "
            "those scores. Score both again with one of them."
        )
    for higher in stated or directions([key]).values():
        return higher
    raise InputError(
        f"The saved results have the score {key}, but do not say whether higher is better, and its metric is not "
        f'installed. Install that plugin, or add "higher_is_better": {{"{key}": true}} (or false) to one of the files.'
    )


def _board(results: Sequence[Result], costs: Mapping[str, Any], ranked_by: str, higher: bool) -> Board:
    metrics = list(dict.fromkeys(metric for result in results for metric in result["mean"]))
    rows = [_row(result, costs.get(result["entry"])) for result in results] + [_input_row(results)]
    scenes = _scene_numbers(results)
    count = max(scenes.values()) + 1
    totals = {(row.name, key): by_scene(row.images, key, scenes, count) for row in rows for key in row.mean}
    bounds = dict(zip(totals, intervals(np.stack(list(totals.values()))), strict=True))
    for row in rows:
        row.intervals = {key: bounds[row.name, key] for key in row.mean}
        if not row.unranked and row.mean.get(ranked_by) is None:
            row.unranked = f"has no {ranked_by}"

    ranked = sorted((row for row in rows if not row.unranked), key=lambda row: row.mean[ranked_by], reverse=higher)
    means = [row.mean[ranked_by] for row in ranked]
    for row in ranked:
        row.rank = means.index(row.mean[ranked_by]) + 1
    comparisons = []
    for (a, b), p in paired_p(np.reshape([totals[row.name, ranked_by] for row in ranked], (-1, 2, count))).items():
        verdict = TOO_FEW if p is None else DIFFERENT if p < LEVEL else TIED
        comparisons.append(Comparison(ranked[a].name, ranked[b].name, means[a] - means[b], p, verdict))
    rows = ranked + [row for row in rows if row.unranked]
    return Board(results[0]["protocol"], results[0]["dataset"], metrics, ranked_by, higher, count, rows, comparisons)


def _scene_numbers(results: Sequence[Result]) -> dict[str, int]:
    """Each fingerprint's scene, numbered in an order that does not depend on the order of the images."""
    scenes = {image["fingerprint"]: image["fingerprint"] for image in results[0]["images"]}
    for result in reversed(results):
        scenes |= {image["fingerprint"]: str(image["scene"]) for image in result["images"] if "scene" in image}
    numbers = {scene: number for number, scene in enumerate(sorted(set(scenes.values())))}
    return {fingerprint: numbers[scene] for fingerprint, scene in scenes.items()}


def _row(result: Result, cost: dict[str, Any] | None) -> Row:
    images = [{key: value for key, value in image.items() if key != "input"} for image in result["images"]]
    seen = len(result.get("seen_in_training") or ())
    unranked = f"trained on {seen} of these {len(images)} pairs" if seen else None
    return Row(result["entry"], result["mean"], images, cost, unranked=unranked)


def _input_row(results: Sequence[Result]) -> Row:
    """The input's scores, each from the first result that has it."""
    row = Row(INPUT_NAME, {}, [{key: i[key] for key in ("name", "fingerprint")} for i in results[0]["images"]])
    for result in results:
        if keys := [key for key in result["input"] if key not in row.mean]:
            row.mean |= {key: result["input"][key] for key in keys}
            inputs = {image["fingerprint"]: image["input"] for image in result["images"]}
            for image in row.images:
                image |= {key: inputs[image["fingerprint"]][key] for key in keys}
    return row
