"""Scoring an entry on a dataset."""

from collections.abc import Sequence

from udctoolbox.console import note, progress_bar
from udctoolbox.data.images import to_tensor
from udctoolbox.data.layouts import SCORING, require_set
from udctoolbox.data.pairs import fingerprint, read_pairs
from udctoolbox.devices import Device, pick_device
from udctoolbox.evaluation.entries import open_entry
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.evaluation.results import Result, ScoredImage, make_result
from udctoolbox.files import PathLike
from udctoolbox.zoo.loading import ModelLike


def evaluate(
    entry: ModelLike,
    data: PathLike,
    *,
    protocol: str = "standard",
    metrics: Sequence[str] = (),
    split: str | None = None,
    display: str | None = None,
    device: Device = None,
) -> Result:
    """Score a model, a folder of outputs, or a challenge ``results.mat`` or zip, beside the untouched input.

    Where ``data`` has several splits, the test split is the default, then the validation split. A model's output is
    rounded to the clean image's depth, so it scores as its saved files would. ``metrics`` adds registered metrics.
    """
    scorer, device = Scorer(protocol, list(metrics)), pick_device(device)
    found = require_set(data, [split] if split else SCORING, display)
    pairs = found.pairs()
    opened = open_entry(entry, pairs, device)
    images = []
    with progress_bar() as bar:
        for pair, degraded, clean in bar.track(read_pairs(pairs), len(pairs), description="Scoring"):
            reference = to_tensor(clean, device)
            output = opened.output(pair, degraded, clean)
            scores = [scorer(to_tensor(pixels, device), reference) for pixels in (output, degraded)]
            images.append(ScoredImage(pair.name, fingerprint(degraded, clean), *scores))

    result = make_result(
        opened.name, protocol, {"path": str(data), "split": found.split, "display": found.display}, images
    )
    result["seen_in_training"] = [image.name for image in images if image.fingerprint in opened.training_data]
    if seen := len(result["seen_in_training"]):
        note(f"{opened.name} was trained on {seen} of these {len(images)} pairs, so its scores are too high.")
    return result
