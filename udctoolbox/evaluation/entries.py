"""What can be scored: a model, a folder of outputs, or a challenge submission."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from udctoolbox.component import Model
from udctoolbox.data.images import is_hidden
from udctoolbox.data.pairs import Pair, Source, check_same_shape, folder_sources, listing, mat_sources
from udctoolbox.devices import Device
from udctoolbox.errors import InputError
from udctoolbox.inference.images import ready, restore_pixels
from udctoolbox.zoo.loading import MODEL_FILE, ModelLike

MAX_ARCHIVE_BYTES = 2 << 30


@dataclass(frozen=True)
class Entry:
    """Something that has an output for each pair."""

    name: str
    output: Callable[[Pair, np.ndarray, np.ndarray], np.ndarray]
    """From a pair and its degraded and clean pixels to the restored ones."""
    training_data: list[str] = field(default_factory=list)


def open_entry(entry: ModelLike, pairs: Sequence[Pair], device: Device = None) -> Entry:
    """Stored outputs must cover every pair: an entry is never scored on a part of the data."""
    if isinstance(entry, Model) or not _holds_outputs(Path(entry)):
        restorer = ready(entry, device)

        def restored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
            return restore_pixels(restorer, degraded, name=pair.degraded.label, dtype=clean.dtype)

        name = type(entry).__name__ if isinstance(entry, Model) else str(entry)
        return Entry(name, restored, restorer.info.training_data)

    outputs = _stored_outputs(Path(entry), pairs)
    if missing := [pair.name for pair in pairs if pair.name not in outputs]:
        raise InputError(f"{entry} has no output for these pairs:{listing(missing)}")

    def stored(pair: Pair, degraded: np.ndarray, clean: np.ndarray) -> np.ndarray:
        pixels = outputs[pair.name].pixels(pair.peak)
        check_same_shape(outputs[pair.name].label, pixels, pair.clean.label, clean)
        return pixels

    return Entry(str(entry), stored)


def _holds_outputs(path: Path) -> bool:
    if path.is_dir():
        return not any((path / name).exists() for name in (MODEL_FILE, "checkpoints"))
    return path.is_file() and path.suffix.lower() in (".mat", ".zip")


def _stored_outputs(path: Path, pairs: Sequence[Pair]) -> dict[str, Source]:
    if path.is_dir():
        return folder_sources(path)
    frames = mat_sources(path, _unzip_results(path) if path.suffix.lower() == ".zip" else None)
    if len(frames) != len(pairs):
        raise InputError(f"{path} holds {len(frames)} images, but the data has {len(pairs)} pairs.")
    return {pair.name: frame for pair, frame in zip(pairs, frames.values(), strict=True)}  # a .mat file has no names


def _unzip_results(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [(member, Path(member.filename).name) for member in archive.infolist()]
            members = [member for member, name in names if name.lower().endswith(".mat") and not is_hidden(name)]
            if len(members) != 1:
                raise InputError(f"{path} must hold one results.mat, but holds {len(members)} .mat files.")
            if members[0].file_size > MAX_ARCHIVE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB.")
            return archive.read(members[0])
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is cut short, damaged or not a zip file.") from error
