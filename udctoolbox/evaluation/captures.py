"""Captures that have no clean image."""

from dataclasses import dataclass, replace
from pathlib import Path

from udctoolbox.core.files import PathLike
from udctoolbox.data.layouts import clip_of, find_sets, is_simulated
from udctoolbox.data.lazy import LazyImage, folder_images, mat_images
from udctoolbox.data.pairs import Pair, match
from udctoolbox.errors import InputError
from udctoolbox.io.frame import Frame

_DEGRADED = ("lq", "input", "degraded")


@dataclass(frozen=True)
class Unpaired(Pair):
    """A capture that stands in for its clean image too, so that outputs are read and checked as those of pairs are."""

    def frames(self) -> tuple[Frame, Frame]:
        frame = self._decoded(self.degraded.frame(), self.degraded.label, self.space())
        return frame, frame


@dataclass(frozen=True)
class Captures:
    """A folder or a .mat file of captures, with the methods of a ``PairSet`` that scoring needs."""

    path: Path
    images: dict[str, LazyImage]
    split = display = None

    def pairs(self, encoding: str) -> list[Pair]:
        pairs, simulated = match(self.images, self.images, self.path, encoding=encoding), is_simulated(self.path)
        return [Unpaired(**vars(replace(pair, simulated=simulated))) for pair in pairs]

    def encoding(self) -> str:
        return "unit"

    def scene(self, name: str) -> str:
        return clip_of(name)


def find_captures(data: PathLike) -> Captures | None:
    """The captures that ``data`` is, unless it holds pairs or what may be pairs in a layout that is not known."""
    path = Path(data)
    if path.is_file() and path.suffix.lower() == ".mat":
        return Captures(path, mat_images(path))
    try:
        find_sets(path)
        return None
    except InputError:
        images = folder_images(path) if path.is_dir() else {}
    folders = {name.rpartition("/")[0].partition("/")[0] for name in images}
    if halves := [folder for folder in folders if folder.lower() in _DEGRADED]:
        return Captures(path, folder_images(path / halves[0])) if len(folders) == 1 else None
    return Captures(path, images) if "" in folders or (images and path.name.lower() in _DEGRADED) else None
