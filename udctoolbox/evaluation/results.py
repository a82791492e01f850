"""The result format: scores per image, their means, and what was scored on which data."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from udctoolbox.core.files import PathLike, write_text
from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.errors import InputError
from udctoolbox.evaluation.protocols import Scores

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
    """Each score's mean over the images that have it."""
    columns = {name: [row[name] for row in scores if row[name] is not None] for name in (scores[0] if scores else ())}
    return {name: fmean(values) if values else None for name, values in columns.items()}


def read_result(path: PathLike) -> Result:
    """A saved result, checked. Its means and its fingerprint are worked out again from its images."""
    try:
        result: Result = json.loads(Path(path).read_bytes())
        if result["format"] > FORMAT:
            raise InputError(f"{path} has format {result['format']}, and this release reads up to {FORMAT}. Upgrade.")
        names = list(result["mean"])
        images = [
            ScoredImage(_text(i["name"]), _text(i["fingerprint"]), _scores(i, names), _scores(i["input"], names))
            for i in result["images"]
        ]
        again = make_result(_text(result["entry"]), _text(result["protocol"]), result["dataset"], images)
        if again["dataset"] != result["dataset"]:
            raise InputError(f"{path} does not list the images of its dataset. Run `udctool evaluate` again.")
        if not images or any(image.scores["psnr"] is None for image in images):
            raise InputError(f"{path} holds no scores. Score the model with `udctool evaluate`.")
        return result | {"mean": again["mean"], "input": again["input"]}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a result that `udctool evaluate --json` wrote.") from error


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _scores(row: dict[str, Any], names: Sequence[str]) -> Scores:
    if not all(row[name] is None or math.isfinite(row[name]) for name in names):
        raise ValueError(row)
    return {name: row[name] for name in names}


def write_result(result: Result, path: PathLike) -> None:
    write_text(path, json.dumps(result, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def score_table(result: Result, most: int | None = None) -> tuple[list[str], list[list[str]]]:
    """The header and rows of a table: the first ``most`` images, then the mean."""
    metrics = list(result["mean"])
    marks = dict.fromkeys(result.get("seen_in_training", ()), " (seen in training)")
    rows = [(image["name"] + marks.get(image["name"], ""), image["input"], image) for image in result["images"][:most]]
    rows.append((f"Mean of {len(result['images'])}", result["input"], result["mean"]))
    header = ["Image", *(f"Input {name.upper()}" for name in metrics), *(name.upper() for name in metrics)]
    return header, [[label, *(format_score(m, half[m]) for half in halves for m in metrics)] for label, *halves in rows]


def format_score(metric: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if metric.endswith("psnr") else f"{value:.4f}"
