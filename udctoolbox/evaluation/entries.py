"""What can be scored: a model, a folder of outputs, or a challenge submission."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from udctoolbox.core.component import Model
from udctoolbox.core.devices import Device
from udctoolbox.data.archives import zip_images
from udctoolbox.data.pairs import LazyImage, Pair, check_same_shape, folder_images, listing, mat_images
from udctoolbox.errors import InputError
from udctoolbox.evaluation.stamps import image_stamp, model_stamp
from udctoolbox.inference.images import ready, restore_pixels
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.encodings import get_encoding
from udctoolbox.restorers.base import Restorer
from udctoolbox.zoo.loading import MODEL_FILE, ModelLike


@dataclass(frozen=True)
class Entry:
    """Something that has an output for each pair."""

    name: str
    output: Callable[[Pair, np.ndarray, np.ndarray], np.ndarray]
    """From a pair and its decoded degraded and clean pixels to the restored ones, decoded alike."""
    stamp: Callable[[Pair], object]
    """A value that changes whenever the output for a pair may have."""
    training_data: list[str] = field(default_factory=list)
    model: Restorer | None = None
    stored: bool = False
    """Whether ``output`` only reads a file, so that it is cheap and threads may call it."""


INPUT = Entry("input", lambda pair, degraded, clean: degraded, lambda pair: "input")


def open_entry(entry: ModelLike, pairs: Sequence[Pair], device: Device = None, runtime: Runtime | None = None) -> Entry:
    """Stored outputs must cover every pair: an entry is never scored on a part of the data."""
    if isinstance(entry, Model):
        return _model_entry(type(entry).__name__, ready(entry, device), runtime or Runtime(), len(pairs))
    if not _holds_outputs(Path(entry)):
        return _model_entry(str(entry), ready(entry, device), runtime or Runtime(), len(pairs))

    outputs = _stored_outputs(Path(entry), pairs)
    if missing := [pair.name for pair in pairs if pair.name not in outputs]:
        raise InputError(f"{entry} has no output for these pairs:{listing(missing)}")

    def stored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        pixels = outputs[pair.name].pixels(pair.peak, pair.encoding)
        check_same_shape(outputs[pair.name].label, pixels, pair.clean.label, clean)
        return pixels

    return Entry(str(entry), stored, lambda pair: image_stamp(outputs[pair.name]), stored=True)


def _model_entry(name: str, restorer: Restorer, runtime: Runtime, count: int) -> Entry:
    def restored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """The model is given what the file holds, as by ``restore``, and decodes it in its own way."""
        encoding = get_encoding(pair.encoding)
        given = pair.degraded.decode() if encoding.applies_to(degraded.dtype) else degraded
        runtime.expect(count * given[..., 0].size)
        output = restore_pixels(restorer, given, name=pair.degraded.label, dtype=clean.dtype, runtime=runtime)
        return encoding.decode(output) if encoding.applies_to(output.dtype) else output

    stamp = cache(lambda: model_stamp(restorer))
    return Entry(name, restored, lambda pair: stamp(), restorer.info.training_data, restorer)


def _holds_outputs(path: Path) -> bool:
    if path.is_dir():
        return not any((path / name).exists() for name in (MODEL_FILE, "checkpoints"))
    return path.is_file() and path.suffix.lower() in (".mat", ".zip")


def _stored_outputs(path: Path, pairs: Sequence[Pair]) -> dict[str, LazyImage]:
    if path.is_dir():
        return folder_images(path)
    frames, named = zip_images(path) if path.suffix.lower() == ".zip" else (mat_images(path), False)
    if named:
        return frames
    if len(frames) != len(pairs):
        problem = f"{path} holds {len(frames)} images, but the data has {len(pairs)} pairs."
        if left := [pair.name for pair in pairs[len(frames) :]]:
            problem += f" Taken in order, it has no output for these:{listing(left)}"
        raise InputError(problem)
    return {pair.name: frame for pair, frame in zip(pairs, frames.values(), strict=True)}  # a .mat file has no names
