"""What can be scored: a model, a folder of outputs, or a challenge submission."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from udctoolbox.core.caches import digest
from udctoolbox.core.component import Model, training_data
from udctoolbox.core.console import note
from udctoolbox.core.devices import Device
from udctoolbox.data.archives import zip_images
from udctoolbox.data.lazy import LazyImage, folder_images, mat_images
from udctoolbox.data.pairs import Pair, check_same_shape, listing
from udctoolbox.errors import InputError
from udctoolbox.evaluation.matching import match_outputs
from udctoolbox.evaluation.stamps import image_stamp, model_stamp
from udctoolbox.inference.geometry import describe_view
from udctoolbox.inference.images import ready, restore_image
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.colour import check_space
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.layers.grids import size_of
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wrapped import RestorerLike, Wrapped, wrap
from udctoolbox.zoo.loading import MODEL_FILE


@dataclass(frozen=True, eq=False)
class Entry:
    """Something that has an output for each pair."""

    name: str
    output: Callable[[Pair, np.ndarray, np.ndarray], np.ndarray]
    """From a pair and its decoded degraded and clean pixels to the restored ones, decoded alike."""
    stamp: Callable[[Pair], str | None]
    """Changes whenever the output for a pair may have. It is ``None`` if nothing can tell."""
    training_data: Collection[str] = ()
    model: Restorer | None = None
    """Without one, ``output`` only reads a file, so it is cheap and threads may call it."""


@dataclass(frozen=True)
class Capture:
    """What the user says about the pairs, beyond what their files declare. It concerns only how models are run."""

    input_space: str | None
    geometry: Geometry
    """How the pixels that the files store lie on the sensor."""

    def __post_init__(self) -> None:
        if self.input_space:
            check_space(self.input_space)


INPUT = Entry("input", lambda pair, degraded, clean: degraded, lambda pair: "input")


def open_entry(entry: RestorerLike, pairs: Sequence[Pair], device: Device, runtime: Runtime, capture: Capture) -> Entry:
    """Stored outputs must cover every pair: an entry is never scored on a part of the data."""
    if isinstance(entry, Model) or callable(entry) or not holds_outputs(Path(entry)):
        return _model_entry(entry, ready(entry, device), runtime, len(pairs), capture)

    if runs := sorted(Path(entry).glob(f"seed-*/{MODEL_FILE}")):
        raise InputError(
            f"{entry} holds several seeds. Name one, such as {runs[0].parent}, or use `udctool leaderboard`."
        )
    outputs = match_outputs(_stored_outputs(Path(entry), pairs), [pair.name for pair in pairs], entry)

    def stored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        pixels = pair.read_output(outputs[pair.name])
        check_same_shape(outputs[pair.name].label, pixels, pair.clean.label, clean)
        return pixels

    return Entry(str(entry), stored, lambda pair: digest(image_stamp(outputs[pair.name])))


def entry_name(entry: RestorerLike) -> str:
    if not callable(entry):
        return str(entry)
    model = entry if isinstance(entry, Model) else wrap(entry)
    return model.name if isinstance(model, Wrapped) else type(model).__name__


def _model_entry(entry: RestorerLike, restorer: Restorer, runtime: Runtime, count: int, capture: Capture) -> Entry:
    name, info = entry_name(entry), restorer.info
    has_encoding = not isinstance(restorer, Wrapped) or info.encoding != "unit"  # else it takes the protocol's
    say_once = cache(lambda assumption: note(f"{name}: {assumption}"))

    def restored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        # A model that was trained in another encoding than the protocol's gets the file's floats in its own.
        if recoded := has_encoding and info.encoding != pair.encoding and degraded.dtype.kind == "f":
            degraded = replace(pair, peak=info.input_range[1], encoding=info.encoding).pixels()[0]
        if grey := is_grey(degraded) and pair.degraded.decode().shape[2] == 1:
            degraded = degraded[..., :1]
        elif degraded.shape[2] != restorer.channels:
            channels = degraded.shape[2]
            raise InputError(f"{pair.degraded.label} has {channels} channels, but {name} takes {restorer.channels}.")
        header, geometry = pair.degraded.header(), capture.geometry
        # A camera of format 1 was calibrated on upright frames, which its size gives away.
        upright = geometry == Geometry() and restorer.frame_size == degraded.shape[1::-1] != degraded.shape[:2]
        turned = header.geometry if upright else Geometry()
        frame = turned.from_sensor(to_tensor(degraded, restorer.device))
        if assumption := describe_view(restorer, size_of(geometry.to_sensor(frame)), geometry.window):
            say_once(assumption)
        # A JPEG's blocks and tables hold only for the pixels as they are stored.
        compression = None if turned.then(geometry).exif() > 1 else header.compression
        runtime.expect(count * degraded[..., 0].size)
        image = restore_image(restorer, frame, capture.input_space or pair.space(), geometry, runtime, compression)
        image = turned.to_sensor(image)
        if recoded:
            image = get_encoding(pair.encoding).decode(get_encoding(info.encoding).encode(image))
        return to_pixels(image.expand(3, -1, -1) if grey else image, clean.dtype)

    # A model in memory may have hooks or attributes that its weights and arguments do not show.
    stamp = cache(lambda: None if callable(entry) else model_stamp(restorer))
    return Entry(name, restored, lambda pair: stamp(), training_data(restorer), restorer)


def is_grey(pixels: np.ndarray) -> bool:
    """Whether (H, W, 3) pixels have equal channels, as a pair's have if its files are grey."""
    return pixels.shape[2] == 3 and all((part[..., 1:] == part[..., :1]).all() for part in (pixels[:1], pixels))


def holds_outputs(path: Path) -> bool:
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
