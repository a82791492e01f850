"""The result format: scores per image, their means, and what was scored on which data."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, TypedDict, Unpack

from udctoolbox.core.files import PathLike, write_text
from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.errors import InputError
from udctoolbox.evaluation.protocols import Scores

FORMAT = 1


class Provenance(TypedDict, total=False):
    """What a result may say about how its outputs were made."""

    kind: str  # "restorer", the default, or "generator"
    precision: str
    self_ensemble: bool
    training: dict[str, Any]


class Result(Provenance):
    """An entry's scores on a dataset. It is a plain ``dict``, with the keys of its JSON file."""

    format: int
    entry: str
    protocol: str
    dataset: dict[str, Any]
    mean: Scores
    input: Scores
    images: list[dict[str, Any]]
    seen_in_training: list[str]


@dataclass(frozen=True)
class ScoredImage:
    """One image's scores, and those of the input that it was made from."""

    name: str
    fingerprint: str
    scores: Scores
    input: Scores
    scene: str | None = field(default=None, kw_only=True)

    def record(self) -> dict[str, Any]:
        scene = {} if self.scene in (None, self.name) else {"scene": self.scene}
        return {"name": self.name, **self.scores, "input": self.input, "fingerprint": self.fingerprint, **scene}


def make_result(
    entry: str,
    protocol: str,
    dataset: Mapping[str, Any],
    images: Sequence[ScoredImage],
    training_data: Collection[str] = (),
    **provenance: Unpack[Provenance],
) -> Result:
    """Means are of per-image scores, never of pooled errors. ``training_data`` holds fingerprints of pairs."""
    fingerprint = dataset_fingerprint(image.fingerprint for image in images)
    return {
        "format": FORMAT,
        "entry": entry,
        "protocol": protocol,
        "dataset": {**dataset, "pairs": len(images), "fingerprint": fingerprint},
        "mean": mean_scores([image.scores for image in images]),
        "input": mean_scores([image.input for image in images]),
        "images": [image.record() for image in images],
        "seen_in_training": [image.name for image in images if image.fingerprint in training_data],
        **provenance,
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
        images = [_checked(image, list(result["mean"])) for image in result["images"]]
        again = make_result(_text(result["entry"]), _text(result["protocol"]), result["dataset"], images)
        if again["dataset"] != result["dataset"]:
            raise InputError(f"{path} does not list the images of its dataset. Run `udctool evaluate` again.")
        if not images or any(image.scores["psnr"] is None for image in images):
            raise InputError(f"{path} holds no scores. Score the model with `udctool evaluate`.")
        return {**result, "mean": again["mean"], "input": again["input"]}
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


def _checked(image: dict[str, Any], keys: Sequence[str]) -> ScoredImage:
    after, before = ({key: scores[key] for key in keys} for scores in (image, image["input"]))
    if not all(value is None or math.isfinite(value) for value in (*after.values(), *before.values())):
        raise ValueError(image)
    return ScoredImage(_text(image["name"]), _text(image["fingerprint"]), after, before)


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
