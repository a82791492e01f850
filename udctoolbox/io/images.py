"""Image files at their own depth, and the conversion between their pixels and tensors."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyvips
import torch
from torch import Tensor

from udctoolbox.core.files import PathLike, atomic_path
from udctoolbox.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy")
MAX_PIXELS = 120_000_000
_WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}

pyvips.cache_set_max(0)  # libvips would otherwise keep decoded images alive


@dataclass
class Picture:
    """A decoded file, turned upright."""

    pixels: np.ndarray
    """(H, W, C) of uint8, uint16 or floats, without alpha. Grey has one channel."""
    alpha: np.ndarray | None = None
    icc_profile: bytes | None = None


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


def read_picture(path: PathLike) -> Picture:
    """Read a PNG, JPEG, TIFF or .npy file. A damaged or oversized one is an ``InputError``."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        return _read_array(path) if path.suffix.lower() == ".npy" else _read_encoded(path)
    except InputError:
        raise
    except (pyvips.Error, ValueError, EOFError) as error:
        raise InputError(f"{path} is cut short, damaged or not an image. Copy or export it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _check_size(path: Path, height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{path} is {width}x{height}; images must have 1 to {MAX_PIXELS:,} pixels.")


def _read_array(path: Path) -> Picture:
    array: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise InputError(f"{path} has the shape {array.shape}; save it as (height, width, 1 to 4 channels).")
    _check_size(path, *array.shape[:2])
    return Picture(np.array(array, array.dtype.newbyteorder("="), order="C"))


def _read_encoded(path: Path) -> Picture:
    image = pyvips.Image.new_from_buffer(path.read_bytes(), "", fail_on="error")
    _check_size(path, image.height, image.width)
    profile = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
    image = image.autorot()
    if image.interpretation in ("cmyk", "lab", "labq", "labs"):
        image, profile = image.colourspace("srgb"), None
    pixels = image.numpy().reshape(image.height, image.width, image.bands)
    if image.bands in (2, 4):
        return Picture(pixels[..., :-1], pixels[..., -1:], profile)
    return Picture(pixels, None, profile)


def write_picture(path: PathLike, picture: Picture) -> None:
    """Write atomically, in the format that the suffix names and at the pixels' own depth."""
    suffix = Path(path).suffix.lower()
    pixels = picture.pixels if picture.alpha is None else np.concatenate([picture.pixels, picture.alpha], 2)
    with atomic_path(path) as partial, partial.open("wb") as file:
        if suffix == ".npy":
            np.save(file, pixels)
        else:
            file.write(encode(pixels, suffix, picture.icc_profile))


def encode(pixels: np.ndarray, suffix: str, icc_profile: bytes | None = None) -> bytes:
    """The bytes of a PNG, JPEG or TIFF file that holds (H, W, C) pixels."""
    colour, deep = pixels.shape[2] > 2, pixels.dtype == np.uint16
    interpretation = ("rgb16" if deep else "srgb") if colour else ("grey16" if deep else "b-w")
    image = pyvips.Image.new_from_array(pixels, interpretation=interpretation).copy()
    if icc_profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", icc_profile)
    jpeg = {"Q": 95, "subsample_mode": "off"}
    options = {".png": {"compression": 1, "filter": "sub"}, ".jpg": jpeg, ".jpeg": jpeg}.get(suffix, {})
    return bytes(image.write_to_buffer(suffix, **options))


def check_values(pixels: np.ndarray, name: object, peak: float = 1.0) -> None:
    """Refuse pixels whose white level is unknown: wide integers, and floats far outside 0..``peak``."""
    if pixels.dtype in _WHITE:
        return
    if pixels.dtype.kind != "f":
        raise InputError(f"{name} holds {pixels.dtype} values; use uint8, uint16, or floats from 0 to {peak:g}.")
    low, high = pixels.min(), pixels.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinite values.")
    if high > 2 * peak or low < -0.5 * peak:  # a restorer's overshoot passes; 0..255 and -1..1 do not
        raise InputError(f"{name} holds floats from {low:g} to {high:g}; scale them to run from 0 to {peak:g}.")


def to_tensor(pixels: np.ndarray, device: torch.device | str = "cpu", *, pinned: bool = False) -> Tensor:
    """Pixels (..., H, W, C) as a float32 tensor (..., C, H, W) in which 1.0 is white."""
    flat = torch.from_numpy(
        np.require(pixels, requirements=["C", "W", "E"]).reshape(-1)
    )  # a side of 1 may have any stride
    flat = flat.pin_memory() if pinned else flat  # from which a copy to a GPU does not wait for its work
    tensor = flat.view(pixels.shape).to(device, non_blocking=True).movedim(-1, -3)
    return tensor.float().div_(_WHITE[pixels.dtype]) if pixels.dtype in _WHITE else tensor.to(torch.float32, copy=True)


def to_pixels(image: Tensor, dtype: np.typing.DTypeLike = np.uint8) -> np.ndarray:
    """The inverse of ``to_tensor``. Integer types are clipped and rounded."""
    image = image.detach().float().movedim(-3, -1)
    if white := _WHITE.get(np.dtype(dtype)):
        stored = torch.uint8 if white == 255 else torch.int32
        levels = (image * white).round_().clamp_(0, white).to(stored)
        return levels.contiguous().cpu().numpy().astype(dtype, copy=False)
    return image.cpu().numpy().astype(dtype, order="C")


def as_saved(image: Tensor, dtype: np.typing.DTypeLike) -> Tensor:
    """An image as it would come back from a file of this type."""
    return to_tensor(to_pixels(image, dtype), image.device)


def read_image(path: PathLike, peak: float = 1.0) -> Tensor:
    """A file as a tensor (C, H, W), without alpha and with grey as RGB."""
    pixels = read_picture(path).pixels
    check_values(pixels, path, peak)
    return to_tensor(grey_to_rgb(pixels))


def grey_to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels
