"""The result format: scores per image, their means, and what was scored on which data."""

import json
import math
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, TypedDict, Unpack, cast

from udctoolbox.core.files import PathLike, write_text
from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.errors import InputError
from udctoolbox.evaluation.protocols import CONSISTENCY, FLICKER, Scores, find_metric
from udctoolbox.registry import METRICS
from udctoolbox.reports.tables import Cell, Table, notebook_html

FORMAT = 2
_SHOWN_IMAGES = 30
_LABELS = {"lpips_vgg": "LPIPS (VGG)", "lpips_alex": "LPIPS (Alex)", "flare_psnr": "Flare PSNR"}
_LABELS |= {"niqe_open": "NIQE (open)", "niqe_live": "NIQE (LIVE)", CONSISTENCY: "Consistency", FLICKER: "Flicker"}
UNROUNDED = " (unrounded)"
"""Ends the protocol's name in results of format 1, in which ``synth`` and ``udc_sit`` did not round to 8 bits."""


class Provenance(TypedDict, total=False):
    """What a result may say about how its outputs were made."""

    kind: str  # "restorer", the default, or "generator"
    precision: str
    self_ensemble: bool
    training: dict[str, Any]
    camera: str  # the fingerprint of the one that gave the score `consistency`


class Result(Provenance):
    """An entry's scores on a dataset. It is a plain ``dict``, with the keys of its JSON file."""

    format: int
    entry: str
    protocol: str
    dataset: dict[str, Any]
    mean: Scores
    input: Scores
    higher_is_better: dict[str, bool]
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
    counted: float = field(default=1.0, kw_only=True)
    """The share of its pixels that the pair's mask lets count."""
    aliases: Collection[str | None] = field(default=(), kw_only=True)
    """Other fingerprints by which a model may know the pair, such as the one it had before it was aligned."""

    def record(self) -> dict[str, Any]:
        record = {"name": self.name, **self.scores, "input": self.input, "fingerprint": self.fingerprint}
        if self.scene not in (None, self.name):
            record["scene"] = self.scene
        if self.counted < 1:
            record["counted"] = round(float(self.counted), 9)
        return record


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
    mean, seen = mean_scores([image.scores for image in images]), set(training_data)
    return {
        "format": FORMAT,
        "entry": entry,
        "protocol": protocol,
        "dataset": {**dataset, "pairs": len(images), "fingerprint": fingerprint},
        "mean": mean,
        "input": mean_scores([image.input for image in images]),
        "higher_is_better": directions(mean),
        "images": [image.record() for image in images],
        "seen_in_training": [
            image.name for image in images if not seen.isdisjoint((image.fingerprint, *image.aliases))
        ],
        **provenance,
    }


def directions(keys: Collection[str]) -> dict[str, bool]:
    """Whether higher is better, for those of the scores that an installed metric gives."""
    known = {key: bool(METRICS.get(name).higher_is_better) for key in keys if (name := find_metric(key))}
    return known | {key: key == CONSISTENCY for key in keys if key in (CONSISTENCY, FLICKER)}


def mean_scores(scores: Sequence[Scores], keys: Iterable[str] = ()) -> Scores:
    """The mean of each score, or of those named by ``keys``, over the images that have it."""
    keys = keys or (scores[0] if scores else ())
    columns = {key: [row[key] for row in scores if row[key] is not None] for key in keys}
    return {key: fmean(values) if values else None for key, values in columns.items()}


def read_result(path: PathLike) -> Result:
    """A saved result of any format, checked and in the present one. Its means are worked out again from its images."""
    try:
        result: Result = json.loads(Path(path).read_bytes())
        if result["format"] > FORMAT:
            raise InputError(f"{path} has format {result['format']}, and this release reads up to {FORMAT}. Upgrade.")
        images, keys, dataset = result["images"], list(result["mean"]), result["dataset"]
        after, before = mean_scores(images, keys), mean_scores([image["input"] for image in images], keys)
        stated = result.get("higher_is_better", {})
        texts = [result["entry"], result["protocol"], *(image["name"] for image in images)]
        numbers = [*after.values(), *before.values(), *(image.get("counted") for image in images)]
        if not (
            all(isinstance(text, str) for text in texts)
            and all(number is None or math.isfinite(number) for number in numbers)
            and (keys or not images)
            and isinstance(result.get("training", {}), dict)
            and all(isinstance(higher, bool) for higher in stated.values())
        ):
            raise ValueError
        listed = len(images), dataset_fingerprint(image["fingerprint"] for image in images)
        if listed != (dataset["pairs"], dataset["fingerprint"]):
            raise InputError(f"{path} does not list the images of its dataset. Run `udctool evaluate` again.")
        if not images or any(image.get("psnr", 0) is None for image in images):
            raise InputError(f"{path} holds no scores. Score the model with `udctool evaluate`.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a result that `udctool evaluate --json` wrote.") from error
    if result["format"] == 1 and result["protocol"] in ("synth", "udc_sit"):
        result["protocol"] += UNROUNDED  # those scores are higher, and so get a board of their own
    return {**result, "format": FORMAT, "mean": after, "input": before, "higher_is_better": stated}


def write_result(result: Result, path: PathLike, *, by: str | None = None) -> None:
    """With ``by``, the name of a command, only that command's own earlier output is replaced."""
    write_text(path, json.dumps(result, indent=2, ensure_ascii=False, allow_nan=False) + "\n", by=by)


def score_table(result: Result, most: int | None = None) -> tuple[list[str], list[list[str]]]:
    """The header and rows of a table: the first ``most`` images, then the mean."""
    metrics = list(result["mean"])
    marks = dict.fromkeys(result.get("seen_in_training", ()), " (seen in training)")
    rows = [(image["name"] + marks.get(image["name"], ""), image["input"], image) for image in result["images"][:most]]
    rows.append((f"Mean of {len(result['images'])}", result["input"], result["mean"]))
    header = ["Image", *(f"Input {column_title(name)}" for name in metrics), *map(column_title, metrics)]
    return header, [[name, *(format_score(m, half[m]) for half in halves for m in metrics)] for name, *halves in rows]


def result_html(result: Result, *notes: str) -> str:
    """A result as Jupyter shows it."""
    title = f"{result['entry']} on {result['dataset'].get('path')}, protocol {result['protocol']}"
    header, rows = score_table(result, _SHOWN_IMAGES)
    cells = [[Cell(text) for text in row] for row in rows]
    return notebook_html([Table(title, header, cells, [*filter(None, [mask_note(result["images"])]), *notes])])


class ShownResult(dict[str, Any]):
    """A result that Jupyter shows as a table. It is pickled as an ``OrderedDict``, which ``torch.load`` accepts."""

    def _repr_html_(self) -> str:
        return result_html(cast(Result, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())


def mask_note(images: Sequence[Mapping[str, Any]]) -> str | None:
    """What to say beside scores that were taken within masks."""
    if not (shares := [image["counted"] for image in images if "counted" in image]):
        return None
    return (
        f"{len(shares)} of these {len(images)} pairs have a mask from their alignment, and are scored only within it: "
        f"on {fmean(shares):.1%} of their pixels on average, and on {min(shares):.1%} at least."
    )


def format_score(metric: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if in_decibels(metric) else f"{value:.4f}"


def in_decibels(metric: str) -> bool:
    return metric.endswith("psnr") or metric == CONSISTENCY


def label(metric: str) -> str:
    """A score's name."""
    return _LABELS.get(metric, metric.upper())


def column_title(metric: str) -> str:
    """A score's name with its unit, for a table or an axis."""
    return label(metric) + " (dB)" * in_decibels(metric)


def stated_score(metric: str, value: float | None) -> str:
    """A score with its name and unit, for a caption or a sentence."""
    if value is None:
        return ""
    return f"{label(metric)} {value:.2f} dB" if in_decibels(metric) else f"{label(metric)} {value:.4f}"
