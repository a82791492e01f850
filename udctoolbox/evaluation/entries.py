"""What can be scored: a model, a folder of outputs, or a challenge submission."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from udctoolbox.core.component import Model
from udctoolbox.core.devices import Device
from udctoolbox.data.archives import zip_images
from udctoolbox.data.pairs import LazyImage, Pair, check_same_shape, folder_images, listing, mat_images
from udctoolbox.errors import InputError
from udctoolbox.evaluation.stamps import image_stamp, model_stamp
from udctoolbox.inference.images import ready, restore_frames
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.restorers.base import Restorer
from udctoolbox.zoo.loading import MODEL_FILE, ModelLike


@dataclass(frozen=True, eq=False)
class Entry:
    """Something that has an output for each pair."""

    name: str
    output: Callable[[Pair, np.ndarray, np.ndarray], np.ndarray]
    """From a pair and its decoded degraded and clean pixels to the restored ones, decoded alike."""
    stamp: Callable[[Pair], object]
    """A value that changes whenever the output for a pair may have."""
    training_data: Collection[str] = ()
    model: Restorer | None = None
    """Without one, ``output`` only reads a file, so it is cheap and threads may call it."""


INPUT = Entry("input", lambda pair, degraded, clean: degraded, lambda pair: "input")


def open_entry(entry: ModelLike, pairs: Sequence[Pair], device: Device = None, runtime: Runtime | None = None) -> Entry:
    """Stored outputs must cover every pair: an entry is never scored on a part of the data."""
    if isinstance(entry, Model) or not _holds_outputs(Path(entry)):
        return _model_entry(entry_name(entry), ready(entry, device), runtime or Runtime(), len(pairs))

    outputs = _stored_outputs(Path(entry), pairs)
    if missing := [pair.name for pair in pairs if pair.name not in outputs]:
        raise InputError(f"{entry} has no output for these pairs:{listing(missing)}")

    def stored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        pixels = outputs[pair.name].pixels(pair.peak, pair.encoding)
        check_same_shape(outputs[pair.name].label, pixels, pair.clean.label, clean)
        return pixels

    return Entry(str(entry), stored, lambda pair: image_stamp(outputs[pair.name]))


def entry_name(entry: ModelLike) -> str:
    return type(entry).__name__ if isinstance(entry, Model) else str(entry)


def training_data(model: Model) -> set[str]:
    """The fingerprints of the pairs that a model, or any model inside it, was fitted to."""
    return {seen for part in model.modules() if isinstance(part, Model) for seen in part.info.training_data}


def _model_entry(name: str, restorer: Restorer, runtime: Runtime, count: int) -> Entry:
    def restored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        info = restorer.info
        # A model that was trained in another encoding than the protocol's gets the file's floats in its own.
        recoded = info.encoding != pair.encoding and degraded.dtype.kind == "f"
        frame = to_tensor(pair.degraded.pixels(info.input_range[1], info.encoding) if recoded else degraded)
        if len(frame) != restorer.channels:
            raise InputError(f"{pair.degraded.label} has {len(frame)} channels, but {name} takes {restorer.channels}.")
        runtime.expect(count * frame[0].numel())
        (image,) = restore_frames(restorer, frame[None].to(restorer.device), runtime)
        if recoded:
            image = get_encoding(pair.encoding).decode(get_encoding(info.encoding).encode(image))
        return to_pixels(image, clean.dtype)

    stamp = cache(lambda: model_stamp(restorer))
    return Entry(name, restored, lambda pair: stamp(), training_data(restorer), restorer)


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
