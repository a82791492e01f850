"""Image files at their own depth, and the conversion between their pixels and tensors."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike, atomic_path
from udctoolbox.errors import InputError
from udctoolbox.io import formats
from udctoolbox.io.colour import Curve
from udctoolbox.io.encodings import WHITE, Encoding, bits_to_hold, fill_range
from udctoolbox.io.frame import Frame, Header

MAX_FILE_BYTES = 4 << 30


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's own, such as ``._1.png`` or ``__MACOSX``."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def scan_folder(folder: PathLike, skip: PathLike | None = None) -> tuple[list[Path], list[Path]]:
    """The images in a folder and below it, and its other files, in natural order. ``skip`` is a folder of results."""

    def files(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir(), key=natural_order):
            if is_hidden(path.name):
                continue
            if not path.is_dir():
                yield path
            elif not skip or path.resolve() != Path(skip).resolve():
                yield from files(path)

    found = [(path, path.suffix.lower() in formats.SUFFIXES) for path in files(Path(folder))]
    return [path for path, is_image in found if is_image], [path for path, is_image in found if not is_image]


def list_images(folder: PathLike, skip: PathLike | None = None) -> list[Path]:
    """The images of ``scan_folder``. The other files are named in a note."""
    images, others = scan_folder(folder, skip)
    if others:
        note_once(passed_over(others), Path(folder).resolve())
    return images


def passed_over(files: Sequence[Path]) -> str:
    return f"Passed over, as they are not {formats.FORMATS} files: {', '.join(map(str, files))}"


@lru_cache(64)
def note_once(message: str, about: Path) -> None:
    """For a note on a folder, which a command may list several times."""
    note(message)


def open_file(path: PathLike) -> Header:
    """Read what an image file says about itself, without decoding it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        if path.suffix.lower() == ".npy":  # its first bytes tell whether the rest is too much to read
            with path.open("rb") as file:
                formats.open_image(file.read(1 << 16), path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for an image file.")
        return formats.open_image(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_frame(path: PathLike) -> Frame:
    """Decode an image file. One that cannot be read whole is an ``InputError`` that gives the cause."""
    return open_file(path).decode()


def apparent_bits(frame: Frame) -> int:
    """10, 12 or 14 if a frame may hold such data in the low bits of uint16, unscaled and undeclared; else 16."""
    if frame.pixels.dtype != np.uint16 or frame.encoding.bits or (bits := bits_to_hold(frame.pixels.max())) == 16:
        return 16
    return bits if (frame.pixels % 257).any() else 16  # multiples of 257 are 8-bit values at the full range


def write_frame(path: PathLike, frame: Frame) -> None:
    """Write atomically, in the format that the suffix names and at the pixels' own depth."""
    with atomic_path(path) as partial:
        partial.write_bytes(formats.encode(frame, partial.suffix.lower()))


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    """The bytes of an image file that holds bare (H, W, C) pixels."""
    return formats.encode(Frame(pixels), suffix)


def to_tensor(pixels: np.ndarray, device: torch.device | str = "cpu", *, pinned: bool = False) -> Tensor:
    """Pixels (..., H, W, C) as a float32 tensor (..., C, H, W) in which 1.0 is white."""
    flat = torch.from_numpy(
        np.require(pixels, requirements=["C", "W", "E"]).reshape(-1)
    )  # a side of 1 may have any stride
    flat = flat.pin_memory() if pinned else flat  # from which a copy to a GPU does not wait for its work
    tensor = flat.view(pixels.shape).to(device, non_blocking=True).movedim(-1, -3)
    return tensor.float().div_(WHITE[pixels.dtype]) if pixels.dtype in WHITE else tensor.to(torch.float32, copy=True)


def to_pixels(image: Tensor, dtype: np.typing.DTypeLike = np.uint8) -> np.ndarray:
    """The inverse of ``to_tensor``. Integer types are clipped and rounded."""
    image = image.detach().float().movedim(-3, -1)
    if white := WHITE.get(np.dtype(dtype)):
        stored = torch.uint8 if white == 255 else torch.uint16
        levels = (image * white).round_().clamp_(0, white).to(stored)
        return levels.contiguous().cpu().numpy()
    return image.cpu().numpy().astype(dtype, order="C")


def as_saved(image: Tensor, dtype: np.typing.DTypeLike) -> Tensor:
    """An image as it would come back from a file of this type."""
    return to_tensor(to_pixels(image, dtype), image.device)


def read_image(path: PathLike, peak: float = 1.0) -> Tensor:
    """A file as a tensor (C, H, W), upright, without alpha and with grey as RGB. A RAW file is linear camera RGB."""
    return _as_tensor(read_frame(path), path, peak)


def read_photo(path: PathLike, space: str | None, default: str, peak: float = 1.0) -> tuple[Tensor, Curve]:
    """``read_image``, and its curve for ``convert``: ``space`` if given, else the declared one, else ``default``."""
    frame = read_frame(path)
    curve = "linear" if frame.raw else space or frame.encoding.known_curve(path) or default
    if curve != "linear" and (bits := apparent_bits(frame)) < 16:  # as 16-bit data, the photo would be all but black
        note_once(f"Taking {path} to hold {bits}-bit data, from its range.", Path.cwd())
        frame = replace(frame, pixels=fill_range(frame.pixels, bits))
    return _as_tensor(frame, path, peak), curve


def _as_tensor(frame: Frame, name: object, peak: float) -> Tensor:
    return to_tensor(grey_to_rgb(Encoding(ceiling=peak).read(frame.pixels, name)))


def grey_to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels
