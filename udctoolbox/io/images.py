"""Image files at their own depth, and the conversion between their pixels and tensors."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.files import PathLike, atomic_path
from udctoolbox.errors import InputError
from udctoolbox.io import formats
from udctoolbox.io.encodings import WHITE, Encoding
from udctoolbox.io.frame import Frame

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy")


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's own, such as ``._1.png`` or ``__MACOSX``."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_images(folder: PathLike, skip: PathLike | None = None) -> list[Path]:
    """The images in a folder and below it, in natural order. ``skip`` is a subfolder of results, if it is one."""
    found = []
    for path in sorted(Path(folder).iterdir(), key=natural_order):
        if is_hidden(path.name):
            continue
        if path.is_dir():
            found += [] if skip and path.resolve() == Path(skip).resolve() else list_images(path, skip)
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def read_frame(path: PathLike) -> Frame:
    """Read a PNG, JPEG, TIFF or .npy file. A damaged or oversized one is an ``InputError``."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        return _read_array(path) if path.suffix.lower() == ".npy" else formats.decode(path.read_bytes(), path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # the decoders raise a dozen types
        raise InputError(f"{path} is cut short, damaged or not an image. Copy or export it again.") from error


def _read_array(path: Path) -> Frame:
    array = np.atleast_3d(np.lib.format.open_memmap(path, mode="r"))
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise InputError(f"{path} has the shape {array.shape}; save it as (height, width, 1 to 4 channels).")
    formats.check_size(path, *array.shape[:2])
    return Frame(np.array(array, array.dtype.newbyteorder("="), order="C"))


def write_frame(path: PathLike, frame: Frame) -> None:
    """Write atomically, in the format that the suffix names and at the pixels' own depth."""
    with atomic_path(path) as partial:
        partial.write_bytes(formats.encode(frame, partial.suffix.lower()))


def encode(pixels: np.ndarray, suffix: str) -> bytes:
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
        stored = torch.uint8 if white == 255 else torch.int32
        levels = (image * white).round_().clamp_(0, white).to(stored)
        return levels.contiguous().cpu().numpy().astype(dtype, copy=False)
    return image.cpu().numpy().astype(dtype, order="C")


def as_saved(image: Tensor, dtype: np.typing.DTypeLike) -> Tensor:
    """An image as it would come back from a file of this type."""
    return to_tensor(to_pixels(image, dtype), image.device)


def read_image(path: PathLike, peak: float = 1.0) -> Tensor:
    """A file as a tensor (C, H, W), without alpha and with grey as RGB."""
    return to_tensor(grey_to_rgb(Encoding(ceiling=peak).read(read_frame(path).pixels, path)))


def grey_to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels
