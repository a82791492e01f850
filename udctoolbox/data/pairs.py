"""Degraded and clean images matched by name, and read on demand."""

import hashlib
import io
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from torch import Tensor

from udctoolbox.core.threads import read_ahead
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.images import grey_to_rgb, list_images, natural_order, read_frame, to_tensor


@dataclass(frozen=True)
class LazyImage:
    """One image that has not been read yet."""

    label: str
    """What to call it in a message."""
    decode: Callable[[], np.ndarray]
    file: Path | None = None

    @classmethod
    def of_file(cls, path: Path) -> "LazyImage":
        return cls(str(path), lambda: read_frame(path).pixels, path)

    @classmethod
    def of_array(cls, label: str, pixels: np.ndarray) -> "LazyImage":
        return cls(label, lambda: pixels)

    def pixels(self, peak: float = 1.0, encoding: str = "unit") -> np.ndarray:
        """(H, W, C) at the image's own depth, checked and decoded, with grey as RGB."""
        return grey_to_rgb(get_encoding(encoding, peak).read(self.decode(), self.label))


@dataclass(frozen=True)
class Pair:
    """One scene through the display and without it."""

    name: str
    degraded: LazyImage
    clean: LazyImage
    peak: float = 1.0
    """The largest value that float images should hold."""
    encoding: str = "unit"
    """How float files are brought to run from 0 to 1."""

    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """The degraded and the clean image, which are sure to have one shape."""
        degraded, clean = (half.pixels(self.peak, self.encoding) for half in (self.degraded, self.clean))
        check_same_shape(self.degraded.label, degraded, self.clean.label, clean)
        return degraded, clean

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The degraded and the clean image as (C, H, W)."""
        degraded, clean = self.pixels()
        return to_tensor(degraded), to_tensor(clean)


def read_pairs(pairs: Iterable[Pair]) -> Iterator[tuple[Pair, np.ndarray, np.ndarray]]:
    """Each pair with its degraded and clean pixels, decoded a little ahead of their use."""
    return read_ahead(lambda pair: (pair, *pair.pixels()), pairs)


def check_same_shape(label: str, pixels: np.ndarray, other_label: str, other: np.ndarray) -> None:
    if pixels.shape != other.shape:
        sizes = [
            f"{width}x{height} with {channels} channels" for height, width, channels in (pixels.shape, other.shape)
        ]
        raise InputError(f"{label} is {sizes[0]}, but {other_label} is {sizes[1]}. They must have the same size.")


def fingerprint(*images: np.ndarray) -> str:
    """A short hash of pixels, whatever file they came in. A pair's is that of (degraded, clean)."""
    digest = hashlib.sha256()
    for pixels in images:
        digest.update(f"{pixels.dtype}{pixels.shape}".encode())
        digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def scene_fingerprint(clean: np.ndarray) -> str:
    """A hash that an image shares with its mirror images."""
    return min(fingerprint(clean[::down, ::across]) for down in (1, -1) for across in (1, -1))


def dataset_fingerprint(fingerprints: Iterable[str]) -> str:
    """A short hash of a set of pairs, in any order."""
    return hashlib.sha256("".join(sorted(fingerprints)).encode()).hexdigest()[:16]


def folder_images(folder: Path) -> dict[str, LazyImage]:
    """A folder's images by name: the path below the folder, without its extension."""
    sources: dict[str, LazyImage] = {}
    for path in list_images(folder):
        name = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        if name in sources:
            raise InputError(f"{sources[name].label} and {path} have the same name. Remove one of them.")
        sources[name] = LazyImage.of_file(path)
    return sources


def mat_images(path: Path, content: bytes | None = None) -> dict[str, LazyImage]:
    """The frames of a .mat file's (N, H, W, C) array, named by their index. ``content`` stands in for the file."""
    from scipy.io import loadmat, whosmat

    def parse(reader: Callable[..., object], **options: object) -> object:
        try:
            return reader(path if content is None else io.BytesIO(content), **options)
        except Exception as error:  # scipy raises half a dozen types for a damaged file
            raise InputError(f"{path} is cut short, damaged or newer than MATLAB's v7 format: {error}") from error

    stacks = [(key, shape) for key, shape, _ in parse(whosmat) if len(shape) == 4]  # type: ignore[attr-defined]
    if len(stacks) != 1:
        raise InputError(f"{path} must hold one array of shape (images, height, width, channels), not {len(stacks)}.")
    ((key, shape),) = stacks

    @cache
    def stack() -> np.ndarray:
        return np.ascontiguousarray(parse(loadmat, variable_names=[key])[key])  # type: ignore[index]

    def source(index: int) -> LazyImage:
        return LazyImage(f"{path}[{index}]", lambda: stack()[index], path)

    return {str(index): source(index) for index in range(shape[0])}


def match(
    degraded: Mapping[str, LazyImage],
    clean: Mapping[str, LazyImage],
    where: object,
    peak: float = 1.0,
    encoding: str = "unit",
) -> list[Pair]:
    """Pair images by name, in natural order. Any image without a partner is an error that lists them all."""
    orphans = [
        half[name].label for half, other in ((degraded, clean), (clean, degraded)) for name in half.keys() - other
    ]
    if orphans:
        raise InputError(f"These images have no partner of the same name; add it or remove them:{listing(orphans)}")
    if not degraded:
        raise InputError(f"{where} holds no PNG, JPEG, TIFF or .npy images.")
    return [Pair(name, degraded[name], clean[name], peak, encoding) for name in sorted(degraded, key=natural_order)]


def without(pairs: Sequence[Pair], names: Sequence[object]) -> list[Pair]:
    """The pairs that ``names`` does not name."""
    known, unwanted = [pair.name for pair in pairs], set(map(str, names))
    for name in unwanted.difference(known):
        raise unknown("pair", name, known)
    if unwanted and unwanted.issuperset(known):
        raise InputError("Every pair is excluded.")
    return [pair for pair in pairs if pair.name not in unwanted]


def listing(items: Sequence[str]) -> str:
    """Items on lines of their own, to end a message with."""
    return "".join(f"\n  {item}" for item in sorted(items, key=natural_order))
