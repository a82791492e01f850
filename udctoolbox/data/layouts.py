"""Finding pairs in a folder, however its dataset is laid out."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from udctoolbox.core.files import PathLike
from udctoolbox.data.lazy import LazyImage, folder_images, mat_images
from udctoolbox.data.pairs import Pair, listing, match
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.encodings import recognise
from udctoolbox.io.images import is_hidden, list_images, natural_order

_DEGRADED, _CLEAN = ("lq", "input", "degraded"), ("hq", "gt", "clean", "alignformer")
_SPLITS = {
    word + ending: split
    for split, words in {"train": "train training", "val": "val valid validation", "test": "test testing"}.items()
    for word in words.split()
    for ending in ("", "set")
}
# Within LQ/ and HQ/ a folder may also be a clip or a place, so train_station is no split there, and test_sub is one.
_SPLIT_FOLDER = re.compile(rf"({'|'.join(_SPLITS)})([-_ ](sub|subset|set|split|data|images))?", re.IGNORECASE)
_DISPLAYS = {"toled": "toled", "poled": "poled"}
_PSF_FOLDER = re.compile(r"zte_new_\d+", re.IGNORECASE)
_MAX_DEPTH, _SAMPLED = 4, 12
ALIGNMENT_RECORD, MASKS = "alignment.json", "masks"
"""What ``udctool align`` writes beside LQ/ and HQ/. Without the record, a folder of masks is not ours to read."""
SYNTHESIS_RECORD = "synthesis.json"

TRAINING, VALIDATION, SCORING = ("train", None), ("val", "test", None, "train"), ("test", "val", None, "train")
"""Splits in order of preference; ``None`` stands for pairs whose folders name no split."""


@dataclass(frozen=True)
class PairSet:
    """Two folders or two .mat files of matching images, and what their path says that they are."""

    degraded: Path
    clean: Path
    split: str | None
    display: str | None
    psfs: tuple[Path, ...] = ()
    """SYNTH has a folder of inputs for each PSF, all of the same clean images. These then stand for ``degraded``."""
    apart: frozenset[str] = frozenset()
    """Subfolders of the halves that are splits, and so no part of this set."""

    def images(self) -> tuple[dict[str, LazyImage], dict[str, LazyImage]]:
        """The degraded and the clean images by name, whether they have partners or not."""

        def read(path: Path) -> dict[str, LazyImage]:
            images = folder_images(path) if path.is_dir() else mat_images(path)
            return {name: image for name, image in images.items() if name.partition("/")[0] not in self.apart}

        clean = read(self.clean)
        if len(self.psfs) < 2:
            return read(self.psfs[0] if self.psfs else self.degraded), clean
        return (
            {f"{psf.parent.name}/{name}": source for psf in self.psfs for name, source in read(psf).items()},
            {f"{psf.parent.name}/{name}": source for psf in self.psfs for name, source in clean.items()},
        )

    def pairs(self, peak: float = 1.0, encoding: str = "unit") -> list[Pair]:
        origins = {name: tuple(origin) for name, origin in self._record().get("origins", {}).items()}
        simulated = is_simulated(self.degraded) or bool(self._record().get("simulated"))
        pairs = match(*self.images(), self.degraded, peak, encoding, self.masks())
        return [replace(pair, origin=origins.get(pair.name), simulated=simulated) for pair in pairs]

    def masks(self) -> dict[str, LazyImage]:
        """The masks of aligned pairs, by name."""
        folder = self.clean.parent / MASKS
        return folder_images(folder) if self._record() and folder.is_dir() else {}

    def _record(self) -> dict[str, Any]:
        if not (path := self.clean.parent / ALIGNMENT_RECORD).is_file():
            return {}
        try:
            record = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged. Run `udctool align` again, into an empty folder.") from error
        return record if isinstance(record, dict) and {"origins", "encoding"} <= record.keys() else {}

    def encoding(self) -> str:
        """That of SYNTH and MIPI, UDC-SIT or UDC-VIT if the layout and a few clean images say so; else ``"unit"``."""
        if record := self._record():
            return str(record["encoding"])
        clean = folder_images(self.clean) if self.clean.is_dir() else {}
        arrays = [source for source in clean.values() if source.label.lower().endswith((".npy", ".tif", ".tiff"))]

        def samples() -> Iterator[np.ndarray]:
            for source in arrays[:: len(arrays) // _SAMPLED + 1]:
                with suppress(InputError):  # it is reported when it is read in earnest
                    yield source.decode()

        public = (self.degraded.name.lower(), self.clean.name.lower()) == ("input", "gt")
        clips = all("/" in name for name in clean)
        return recognise(samples(), {} if not public else {3: "8bit"} if clips else {4: "10bit"})

    def scene(self, name: str) -> str:
        """What pairs share if they are not independent: SYNTH's clean image, or the clip of a numbered frame."""
        return name.partition("/")[2] if len(self.psfs) > 1 else clip_of(name)


def is_simulated(degraded: Path) -> bool:
    """Whether ``udctool synthesize`` wrote this folder of degraded images, or a training demo did."""
    folder = degraded.resolve().parent
    if folder.parent.name == "demo_data" and (folder.parents[1] / "run.json").is_file():
        return True
    with suppress(OSError, ValueError, TypeError):
        return degraded.resolve().name == "LQ" and "generator" in json.loads((folder / SYNTHESIS_RECORD).read_bytes())
    return False


def clip_of(name: str) -> str:
    """The folder of a numbered frame such as ``clip/0001`` or ``clip/frame_1``; any other pair is a clip of its own."""
    folder, _, stem = name.rpartition("/")
    return folder if folder and re.fullmatch("[0-9]{4,}|frame[-_]?[0-9]+", stem, re.IGNORECASE) else name


def find_pairs(
    data: PathLike,
    splits: Sequence[str | None] = TRAINING,
    display: str | None = None,
    peak: float = 1.0,
    encoding: str = "unit",
) -> list[Pair]:
    """The pairs under ``data`` of the first of ``splits`` that it has."""
    return require_set(data, splits, display).pairs(peak, encoding)


def require_set(data: PathLike, splits: Sequence[str | None], display: str | None = None) -> PairSet:
    """As ``find_set``, but a missing split is an error."""
    if found := find_set(data, splits, display):
        return found
    raise InputError(f"{data} has no {splits[0]} split. To use another, name its own folder.")


def find_sets(data: PathLike, display: str | None = None) -> list[PairSet]:
    """Every set under ``data``, or those of a display or a SYNTH PSF. Only names below ``data`` tell what they are."""
    root = Path(data)
    if not root.is_dir():
        raise InputError(f"There is no dataset folder {root}.")
    sets = list(_walk(root, ()))
    if not sets:
        raise InputError(f"{root} holds no pairs. Put degraded images in LQ/ and clean ones, named alike, in HQ/.")
    if display and _PSF_FOLDER.fullmatch(display):
        sets = [narrowed for found in sets if (narrowed := _one_psf(found, display))]
        if not sets:
            raise InputError(f"{root} holds no inputs in a folder {display}.")
    elif display:
        wanted = _tag((display,), _DISPLAYS)
        if not wanted:
            raise unknown("display", display, _DISPLAYS)
        sets = [found for found in sets if found.display in (wanted, None)]
        if not sets:
            raise InputError(f"{root} holds no {wanted} pairs, only those of the other display.")
    return sets


def _one_psf(found: PairSet, name: str) -> PairSet | None:
    if not found.psfs:
        return found
    psfs = tuple(psf for psf in found.psfs if psf.parent.name.lower() == name.lower())
    return replace(found, psfs=psfs, display=psfs[0].parent.name) if psfs else None


def find_set(data: PathLike, splits: Sequence[str | None], display: str | None = None) -> PairSet | None:
    """The set of the first of ``splits`` that ``data`` has."""
    sets = find_sets(data, display)
    for split in splits:
        candidates = [found for found in sets if found.split == split]
        if len(candidates) > 1:
            choices = listing([str(found.degraded.parent) for found in candidates])
            raise InputError(f"{data} holds several datasets. Name the folder of one:{choices}")
        if candidates:
            if split == "train" != splits[0] and (unread := _unread_splits(Path(data), candidates[0])):
                raise InputError(
                    f"Only the training pairs of {data} can be read, and they are no substitute for a {splits[0]} "
                    "split (--split train scores them). These hold images, but no LQ/ and HQ/ that match:"
                    + listing(unread)
                )
            return candidates[0]
    return None


def _unread_splits(root: Path, training: PairSet) -> list[str]:
    """The folders and .mat files beside the training split that hold images, but none of any set."""
    known = [path for found in find_sets(root) for path in (found.degraded, found.clean, *found.psfs)]
    beside: set[Path] = set()
    for half in (training.clean, *(training.psfs or [training.degraded])):
        for part in (half.relative_to(root), *half.relative_to(root).parents):
            if _tag((part.name,), _SPLITS) == "train":
                beside.update(path for path in (root / part.parent).iterdir() if not is_hidden(path.name))
    return [
        str(path)
        for path in beside
        if not any(half.is_relative_to(path) for half in known)
        and (path.suffix == ".mat" or (path.is_dir() and (list_images(path) or any(path.rglob("*.mat")))))
    ]


def halves_in(folder: Path) -> list[Path]:
    """The degraded and the clean folder that lie directly in this one, if it has one of each."""
    inside = [path for path in folder.iterdir() if path.is_dir()] if folder.is_dir() else []
    degraded, clean = ([path for path in inside if path.name.lower() in half] for half in (_DEGRADED, _CLEAN))
    return degraded + clean if len(degraded) == len(clean) == 1 else []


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
        yield from _halves(degraded[0], clean[0], names)
    if len(names) < _MAX_DEPTH:
        for path in entries:
            # An adapt job keeps aligned copies of the pairs, which are no second dataset.
            if path.name.lower() not in _DEGRADED + _CLEAN and path.is_dir() and not (path / "adapt.json").exists():
                yield from _walk(path, (*names, path.name))


def _halves(degraded: Path, clean: Path, names: tuple[str, ...]) -> Iterator[PairSet]:
    """In LQ/train and LQ/test the splits lie inside the halves, and must not be taken for one nested set."""
    psfs = sorted((path for path in degraded.iterdir() if _PSF_FOLDER.fullmatch(path.name)), key=natural_order)
    inputs = psfs or [degraded]
    own, others = (
        {path.name for half in halves for path in half.iterdir() if _is_split(path)} for halves in ([clean], inputs)
    )
    for split in sorted(own & others):
        found = _describe(degraded if psfs else degraded / split, clean / split, (*names, split))
        yield replace(found, psfs=tuple(psf / split for psf in psfs if (psf / split).is_dir()))
    rest = replace(_describe(degraded, clean, names), apart=frozenset(own | others))
    # What lies beside the splits, such as LQ/holdout, is a set of its own that names no split.
    if not own & others:
        yield replace(rest, apart=frozenset())
    elif not psfs and all(rest.images()):
        yield replace(rest, split=None)


def _is_split(path: Path) -> bool:
    return bool(_SPLIT_FOLDER.fullmatch(path.name)) and path.is_dir()


def _describe(degraded: Path, clean: Path, names: tuple[str, ...]) -> PairSet:
    return PairSet(degraded, clean, _tag(names, _SPLITS), _tag(names, _DISPLAYS))


def _tag(names: tuple[str, ...], tags: dict[str, str]) -> str | None:
    """The innermost name that holds exactly one of the tags as a word: ``UDC_val_test`` names no split."""
    for name in reversed(names):
        words = re.findall("[a-z]+", re.sub("[-_ ]oled", "oled", name.lower()))
        if len(found := {tags[word] for word in words if word in tags}) == 1:
            return found.pop()
    return None
