"""The result format: scores per image, their means, and what was scored on which data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.evaluation.protocols import Scores
from udctoolbox.files import PathLike, write_text

FORMAT = 1
Result = dict[str, Any]


@dataclass(frozen=True)
class ScoredImage:
    """One image's scores, and those of the input that it was made from."""

    name: str
    fingerprint: str
    scores: Scores
    input: Scores


def make_result(entry: str, protocol: str, dataset: dict[str, Any], images: Sequence[ScoredImage]) -> Result:
    """Means are of per-image scores, never of pooled errors."""
    prints = [image.fingerprint for image in images]
    return {
        "format": FORMAT,
        "entry": entry,
        "protocol": protocol,
        "dataset": {**dataset, "pairs": len(images), "fingerprint": dataset_fingerprint(prints)},
        "mean": mean_scores([image.scores for image in images]),
        "input": mean_scores([image.input for image in images]),
        "images": [{"name": i.name, **i.scores, "input": i.input, "fingerprint": i.fingerprint} for i in images],
    }


def mean_scores(scores: Sequence[Scores]) -> Scores:
    return {name: fmean(row[name] for row in scores) for name in (scores[0] if scores else ())}


def write_result(result: Result, path: PathLike) -> None:
    write_text(path, json.dumps(result, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def score_table(result: Result, most: int | None = None) -> tuple[list[str], list[list[str]]]:
    """The header and rows of a table: the first ``most`` images, then the mean."""
    metrics = list(result["mean"])
    rows = [(image["name"], image["input"], image) for image in result["images"][:most]]
    rows.append((f"Mean of {len(result['images'])}", result["input"], result["mean"]))
    header = ["Image", *(f"Input {name.upper()}" for name in metrics), *(name.upper() for name in metrics)]
    return header, [[label, *(format_score(m, half[m]) for half in halves for m in metrics)] for label, *halves in rows]


def format_score(metric: str, value: float) -> str:
    return f"{value:.3f}" if metric == "psnr" else f"{value:.4f}"
