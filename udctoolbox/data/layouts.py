"""Finding pairs in a folder, however its dataset is laid out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from udctoolbox.data.images import is_hidden, natural_order
from udctoolbox.data.pairs import Pair, folder_sources, listing, mat_sources, match
from udctoolbox.errors import InputError, unknown
from udctoolbox.files import PathLike

_DEGRADED, _CLEAN = ("lq", "input", "degraded"), ("hq", "gt", "clean")
_SPLITS = {"train": "train", "training": "train", "val": "val", "validation": "val", "test": "test"}
_DISPLAYS = {"toled": "toled", "poled": "poled"}
_MAX_DEPTH = 4

TRAINING, VALIDATION, SCORING = ("train", None), ("val", "test", None, "train"), ("test", "val", None, "train")
"""Splits in order of preference; ``None`` stands for pairs whose folders name no split."""


@dataclass(frozen=True)
class PairSet:
    """Two folders or two .mat files of matching images, and what their path says that they are."""

    degraded: Path
    clean: Path
    split: str | None
    display: str | None

    def pairs(self, peak: float = 1.0) -> list[Pair]:
        read = folder_sources if self.degraded.is_dir() else mat_sources
        return match(read(self.degraded), read(self.clean), self.degraded, peak)


def find_pairs(
    data: PathLike, splits: Sequence[str | None] = TRAINING, display: str | None = None, peak: float = 1.0
) -> list[Pair]:
    """The pairs under ``data`` of the first of ``splits`` that it has."""
    return require_set(data, splits, display).pairs(peak)


def require_set(data: PathLike, splits: Sequence[str | None], display: str | None = None) -> PairSet:
    """As ``find_set``, but a missing split is an error."""
    if found := find_set(data, splits, display):
        return found
    raise InputError(f"{data} has no {splits[0]} split. To use another, name its own folder.")


def find_set(data: PathLike, splits: Sequence[str | None], display: str | None = None) -> PairSet | None:
    """The set of the first of ``splits`` that ``data`` has. Only names below ``data`` tell splits and displays."""
    root = Path(data)
    if not root.is_dir():
        raise InputError(f"There is no dataset folder {root}.")
    sets = list(_walk(root, ()))
    if not sets:
        raise InputError(f"{root} holds no pairs. Put degraded images in LQ/ and clean ones, named alike, in HQ/.")
    if display:
        wanted = _tag((display,), _DISPLAYS)
        if not wanted:
            raise unknown("display", display, _DISPLAYS)
        sets = [found for found in sets if found.display in (wanted, None)]
        if not sets:
            raise InputError(f"{root} holds no {wanted} pairs, only those of the other display.")
    for split in splits:
        candidates = [found for found in sets if found.split == split]
        if len(candidates) > 1:
            choices = listing([str(found.degraded.parent) for found in candidates])
            raise InputError(f"{root} holds several datasets. Name the folder of one:{choices}")
        if candidates:
            return candidates[0]
    return None


def _walk(folder: Path, names: tuple[str, ...]) -> Iterator[PairSet]:
    entries = sorted((path for path in folder.iterdir() if not is_hidden(path.name)), key=natural_order)
    by_name = {path.name.lower(): path for path in entries}
    for name, path in by_name.items():
        if name.endswith("_display.mat"):
            partner = name.removesuffix("display.mat") + "gt.mat"
            if partner in by_name:  # the challenge gave out some inputs without their ground truth
                yield _describe(path, by_name[partner], (*names, name))
    degraded, clean = (
        [by_name[n] for n in half if n in by_name and by_name[n].is_dir()] for half in (_DEGRADED, _CLEAN)
    )
    if degraded and clean:
        if len(degraded + clean) > 2:
            raise InputError(f"Keep one degraded and one clean folder of:{listing([str(p) for p in degraded + clean])}")
        # In LQ/train and LQ/test the splits lie inside the halves, and must not be taken for one nested set.
        inner = [p.name for p in degraded[0].iterdir() if p.name.lower() in _SPLITS and (clean[0] / p.name).is_dir()]
        for split in inner or [""]:
            yield _describe(degraded[0] / split, clean[0] / split, (*names, split))
    if len(names) < _MAX_DEPTH:
        for path in entries:
            if path.name.lower() not in _DEGRADED + _CLEAN and path.is_dir():
                yield from _walk(path, (*names, path.name))


def _describe(degraded: Path, clean: Path, names: tuple[str, ...]) -> PairSet:
    return PairSet(degraded, clean, _tag(names, _SPLITS), _tag(names, _DISPLAYS))


def _tag(names: tuple[str, ...], tags: dict[str, str]) -> str | None:
    """The innermost name that holds exactly one of the tags as a word: ``UDC_val_test`` names no split."""
    for name in reversed(names):
        words = re.findall("[a-z]+", re.sub("[-_ ]oled", "oled", name.lower()))
        if len(found := {tags[word] for word in words if word in tags}) == 1:
            return found.pop()
    return None
