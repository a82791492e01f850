"""Ranking results. A board holds those of one protocol on one set of images, and no others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from udctoolbox.errors import unknown
from udctoolbox.evaluation.leaderboard.statistics import LEVEL, by_scene, interval, paired_p
from udctoolbox.evaluation.protocols import Scores, metric_names
from udctoolbox.evaluation.results import Result
from udctoolbox.registry import METRICS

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


def make_boards(results: Sequence[Result], costs: Mapping[str, Any], ranked_by: str) -> list[Board]:
    """A board for each protocol and dataset fingerprint among the results, in their order. Costs are by entry."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result["protocol"], result["dataset"]["fingerprint"]), []).append(result)
    return [_board(group, costs, ranked_by) for group in groups.values()]


def _board(results: Sequence[Result], costs: Mapping[str, Any], ranked_by: str) -> Board:
    metrics = list(dict.fromkeys(metric for result in results for metric in result["mean"]))
    if ranked_by not in metrics or ranked_by not in metric_names():
        raise unknown("score to rank by", ranked_by, metrics)
    higher = METRICS.get(metric_names()[ranked_by]).higher_is_better
    rows = [_row(result, costs.get(result["entry"])) for result in results] + [_input_row(results)]
    scenes = {image["fingerprint"]: image["fingerprint"] for image in results[0]["images"]}
    for result in reversed(results):
        scenes |= {image["fingerprint"]: str(image["scene"]) for image in result["images"] if "scene" in image}
    totals = {row.name: {metric: by_scene(row.images, metric, scenes) for metric in row.mean} for row in rows}
    for row in rows:
        row.intervals = {metric: interval(values) for metric, values in totals[row.name].items()}
        if not row.unranked and row.mean.get(ranked_by) is None:
            row.unranked = f"has no {ranked_by}"

    ranked = sorted((row for row in rows if not row.unranked), key=lambda row: row.mean[ranked_by], reverse=higher)
    means = [row.mean[ranked_by] for row in ranked]
    for row in ranked:
        row.rank = means.index(row.mean[ranked_by]) + 1
    comparisons = []
    for first, second in combinations(ranked, 2):
        p = paired_p(totals[first.name][ranked_by], totals[second.name][ranked_by])
        verdict = TOO_FEW if p is None else DIFFERENT if p < LEVEL else TIED
        difference = first.mean[ranked_by] - second.mean[ranked_by]
        comparisons.append(Comparison(first.name, second.name, difference, p, verdict))
    rows = ranked + [row for row in rows if row.unranked]
    count = len(set(scenes.values()))
    return Board(results[0]["protocol"], results[0]["dataset"], metrics, ranked_by, higher, count, rows, comparisons)


def _row(result: Result, cost: dict[str, Any] | None) -> Row:
    images = [{key: value for key, value in image.items() if key != "input"} for image in result["images"]]
    seen = len(result.get("seen_in_training") or ())
    unranked = f"trained on {seen} of these {len(images)} pairs" if seen else None
    return Row(result["entry"], result["mean"], images, cost, unranked=unranked)


def _input_row(results: Sequence[Result]) -> Row:
    """The input's scores, from whichever results have them."""
    images = {image["fingerprint"]: {"name": image["name"]} for image in results[0]["images"]}
    mean: Scores = {}
    for result in reversed(results):
        mean |= result["input"]
        for image in result["images"]:
            images[image["fingerprint"]] |= {**image["input"], "fingerprint": image["fingerprint"]}
    return Row(INPUT_NAME, mean, [dict(images[image["fingerprint"]]) for image in results[0]["images"]])
