"""Images that are read on demand: from a file, a folder or a .mat file's stack."""

import io
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from udctoolbox.errors import InputError
from udctoolbox.io.encodings import fill_range, get_encoding
from udctoolbox.io.formats import COMMON_SUFFIXES
from udctoolbox.io.frame import Frame, Header
from udctoolbox.io.images import apparent_bits, grey_to_rgb, list_images, note_once, open_file

T = TypeVar("T")
_SAMPLED = 12


@dataclass(frozen=True)
class LazyImage:
    """One image that has not been read yet."""

    label: str
    """What to call it in a message."""
    load: Callable[[], np.ndarray | Header]
    """Gives upright (H, W, C) pixels, or an opened file."""
    file: Path | None = None
    bits: Callable[[], int] | None = None
    """The depth of the data in its set's 16-bit files. It is asked only for a file that leaves doubt."""

    @classmethod
    def of_file(cls, path: Path) -> "LazyImage":
        return cls(str(path), partial(open_file, path), path)

    @classmethod
    def of_array(cls, label: str, pixels: np.ndarray) -> "LazyImage":
        return cls(label, lambda: pixels)

    def header(self) -> Header:
        loaded = self.load()
        return loaded if isinstance(loaded, Header) else Header(loaded.shape[:2], lambda: loaded, lambda plane: False)

    def frame(self) -> Frame:
        """Upright, with integers at their type's full range."""
        frame = self.header().decode()
        if self.bits is None or (own := apparent_bits(frame)) == 16:
            return frame
        if own > (bits := self.bits()):
            raise InputError(f"{self.label} holds more than the {bits} bits that the other images of its set do.")
        return replace(frame, pixels=fill_range(frame.pixels, bits), encoding=replace(frame.encoding, bits=bits))

    def decode(self) -> np.ndarray:
        return self.frame().pixels

    def pixels(self, peak: float = 1.0, encoding: str = "unit") -> np.ndarray:
        """Upright (H, W, C) at the image's own depth, checked and decoded, with grey as RGB."""
        return grey_to_rgb(get_encoding(encoding, peak).read(self.decode(), self.label))


def sample(items: Sequence[T]) -> Sequence[T]:
    """Up to twelve, evenly spread: enough to tell what kind of files a set holds."""
    return items[:: (len(items) - 1) // _SAMPLED + 1] if items else items


def brightest_if_dim(images: Sequence[LazyImage]) -> tuple[Frame, str] | None:
    """The brightest of a sample, with its label, if each undeclared 16-bit image in it may hold 10- to 14-bit data."""
    brightest = None
    for image in sample(images):
        with suppress(InputError):  # it is reported when it is read in earnest
            frame = image.frame()
            if frame.pixels.dtype != np.uint16 or frame.encoding.bits or not frame.pixels.any():
                continue
            if apparent_bits(frame) == 16:
                return None
            if brightest is None or frame.pixels.max() > brightest[0].pixels.max():
                brightest = frame, image.label
    return brightest


def folder_images(folder: Path) -> dict[str, LazyImage]:
    """A folder's images by name: the path below the folder, without its extension."""
    found: dict[str, Path] = {}
    doubles = []
    for path in sorted(list_images(folder), key=lambda path: path.suffix.lower() not in COMMON_SUFFIXES):
        first = found.setdefault(
            unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix()), path
        )
        if first is not path and (first.suffix.lower() in COMMON_SUFFIXES) == (path.suffix.lower() in COMMON_SUFFIXES):
            raise InputError(f"{first} and {path} have the same name. Remove one of them.")
        if first is not path:  # a camera's RAW file beside its JPEG
            doubles.append(str(path))
    if doubles:
        note_once(f"Passed over for a JPEG, PNG or TIFF of the same name: {', '.join(doubles)}", folder.resolve())
    return {name: LazyImage.of_file(path) for name, path in found.items()}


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
