"""Ranking results. A board holds those of one protocol on one set of images, and no others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.leaderboard.statistics import LEVEL, by_scene, intervals, paired_p, seeded_p
from udctoolbox.evaluation.protocols import CONSISTENCY, Scores, asked_metric, score_key
from udctoolbox.evaluation.results import Result, directions
from udctoolbox.reports.tables import notebook_html

INPUT_NAME = "input (untouched)"
DIFFERENT, TIED, TOO_FEW = "different", "cannot be told apart", "too few images to say"


@dataclass
class Row:
    """One entry's place and scores. Of several runs, the scores are their means."""

    name: str
    mean: Scores
    images: list[dict[str, Any]]
    cost: dict[str, Any] | None = None
    """The fields of ``inference.cost.Cost``, for a model."""
    rank: int | None = None
    unranked: str | None = None
    """Why it has no rank."""
    intervals: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    runs: list[Scores] = field(default_factory=list)
    """Each run's mean scores."""
    deviation: dict[str, float] = field(default_factory=dict)
    """Their sample standard deviation, if there are several runs."""


@dataclass
class Comparison:
    """A paired test of two ranked rows, on the score that ranks them."""

    first: str
    second: str
    difference: float
    p: float | None
    verdict: str
    counts_seeds: bool = False
    """Whether the test compares two methods. Otherwise it compares two sets of weights."""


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
    directions: dict[str, bool]
    """Whether higher is better, for each score of which that is known."""

    def size(self) -> str:
        """How many pairs or captures it is of, in words."""
        count, kind = self.dataset["pairs"], "pair" if self.dataset.get("paired", True) else "capture"
        return f"{count} {'simulated ' * bool(self.dataset.get('simulated'))}{kind}{'s' * (count > 1)}"

    def _repr_html_(self) -> str:
        from udctoolbox.evaluation.leaderboard.tables import board_table

        return notebook_html([board_table(self)])

    def tests_of(self, row: Row) -> dict[str, Comparison]:
        """A row's paired tests, by the other row's name."""
        tests = (test for test in self.comparisons if row.name in (test.first, test.second))
        return {test.second if test.first == row.name else test.first: test for test in tests}

    def worst(self, row: Row, count: int) -> list[dict[str, Any]]:
        """A row's worst images."""
        scored = [image for image in row.images if image.get(self.ranked_by) is not None]
        return sorted(scored, key=lambda image: image[self.ranked_by], reverse=not self.higher_is_better)[:count]


class Scored(NamedTuple):
    """A run's result, whose ``entry`` is the name of its row, and its cost if it is a model."""

    result: Result
    cost: dict[str, Any] | None = None


def board_key(result: Result) -> object:
    """What the results of one board share: the protocol and the pixels."""
    masks = frozenset((image["fingerprint"], image["counted"]) for image in result["images"] if "counted" in image)
    return result["protocol"], result["dataset"]["fingerprint"], masks


def make_boards(runs: Sequence[Scored], rank_by: str | None) -> dict[object, Board]:
    """The board of each ``board_key``, in the runs' order. By default it is ranked by its first score."""
    results = [run.result for run in runs]
    chosen = rank_by and find_column(rank_by, [key for result in results for key in result["mean"]])
    groups: dict[object, list[Scored]] = {}
    for run in runs:
        groups.setdefault(board_key(run.result), []).append(run)
    boards = {}
    for key, group in groups.items():
        scores = group[0].result["mean"]
        usual = "psnr" if "psnr" in scores else next((k for k in scores if scores[k] is not None), next(iter(scores)))
        boards[key] = _board(group, chosen or usual, _higher_is_better(chosen or usual, results))
    return boards


def find_column(spelling: str, keys: Collection[str]) -> str:
    """The score among ``keys`` that is meant by its own name or its metric's, in any case."""
    if matches := [key for key in keys if key.lower() == spelling.lower()]:
        return spelling if spelling in matches else matches[0]
    if spelling.lower() == CONSISTENCY:
        raise InputError("To rank by consistency, name a calibrated camera with --camera.")
    if not (name := asked_metric(spelling)):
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


def _board(runs: Sequence[Scored], ranked_by: str, higher: bool) -> Board:
    results, by_name = [run.result for run in runs], dict[str, list[Scored]]()
    for run in runs:
        by_name.setdefault(run.result["entry"], []).append(run)
    if len(cameras := {str(result["camera"]): result["entry"] for result in results if "camera" in result}) > 1:
        entries = " and ".join(cameras.values())
        raise InputError(f"The consistency of {entries} is with different cameras. Score them with one --camera.")
    metrics = list(dict.fromkeys(metric for result in results for metric in result["mean"]))
    rows = [*map(_row, by_name.values()), _input_row(results)]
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
        both = ranked[a], ranked[b]
        if seeded := any(len(row.runs) > 1 for row in both):
            seeds = [None if row.name == INPUT_NAME else [run[ranked_by] for run in row.runs] for row in both]
            p = seeded_p(np.stack([totals[row.name, ranked_by] for row in both]), seeds)
        verdict = TOO_FEW if p is None else DIFFERENT if p < LEVEL else TIED
        comparisons.append(Comparison(ranked[a].name, ranked[b].name, means[a] - means[b], p, verdict, seeded))
    rows = ranked + [row for row in rows if row.unranked]
    stated = {key: value for result in results for key, value in result["higher_is_better"].items()}
    known = directions([key for key in metrics if key not in stated]) | stated
    protocol, dataset = results[0]["protocol"], results[0]["dataset"]
    if any(result["dataset"].get("simulated") for result in results):  # the same images, wherever they were read
        dataset = dataset | {"simulated": True}
    return Board(protocol, dataset, metrics, ranked_by, higher, count, rows, comparisons, known)


def _scene_numbers(results: Sequence[Result]) -> dict[str, int]:
    """Each fingerprint's scene, numbered in an order that does not depend on the order of the images."""
    scenes = {image["fingerprint"]: image["fingerprint"] for image in results[0]["images"]}
    for result in reversed(results):
        scenes |= {image["fingerprint"]: str(image["scene"]) for image in result["images"] if "scene" in image}
    numbers = {scene: number for number, scene in enumerate(sorted(set(scenes.values())))}
    return {fingerprint: numbers[scene] for fingerprint, scene in scenes.items()}


def _row(runs: Sequence[Scored]) -> Row:
    """A run that is listed twice counts once, since it would make the seeds seem to agree."""
    results: list[Result] = []
    for result, _ in runs:
        if not any(result["mean"] == other["mean"] for other in results):
            results.append(result)
    first, cost = results[0], next((run.cost for run in runs if run.cost), None)
    images = [{key: value for key, value in image.items() if key != "input"} for image in first["images"]]
    seen = max(len(run.result.get("seen_in_training") or ()) for run in runs)
    unranked = f"trained on {seen} of these {len(images)} pairs" if seen else None
    row = Row(first["entry"], first["mean"], images, cost, unranked=unranked, runs=[r["mean"] for r in results])
    if len(results) > 1:
        row.mean = _mean_of_runs(row.runs, first["mean"])
        row.deviation = {key: stdev(run[key] for run in row.runs) for key in row.mean if row.mean[key] is not None}
        scores = [{image["fingerprint"]: image for image in result["images"]} for result in results]
        for image in images:
            image |= _mean_of_runs([run[image["fingerprint"]] for run in scores], row.mean)
    return row


def _mean_of_runs(runs: Sequence[Scores], keys: Collection[str]) -> Scores:
    """A score that any run lacks has no mean."""
    columns: dict[str, list[Any]] = {key: [run.get(key) for run in runs] for key in keys}
    return {key: None if None in values else fmean(values) for key, values in columns.items()}


def _input_row(results: Sequence[Result]) -> Row:
    """The input's scores, each from the first result that has it."""
    row = Row(INPUT_NAME, {}, [{key: i[key] for key in ("name", "fingerprint")} for i in results[0]["images"]])
    for result in results:
        if keys := [key for key in result["input"] if key not in row.mean]:
            row.mean |= {key: result["input"][key] for key in keys}
            inputs = {image["fingerprint"]: image["input"] for image in result["images"]}
            for image in row.images:
                image |= {key: inputs[image["fingerprint"]][key] for key in keys}
    row.runs = [row.mean]
    return row
