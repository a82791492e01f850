"""The images in a challenge submission's zip file."""

import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from udctoolbox.data.lazy import LazyImage, mat_images
from udctoolbox.errors import InputError
from udctoolbox.io.formats import SUFFIXES, open_image
from udctoolbox.io.frame import Header
from udctoolbox.io.images import is_hidden

MAX_MEMBER_BYTES = 2 << 30


def zip_images(path: Path) -> tuple[dict[str, LazyImage], bool]:
    """The frames of a zip's one .mat file or else its image files, and whether they have names of their own."""
    with _opened(path) as archive:
        members = {PurePosixPath(member.filename): member for member in archive.infolist() if not member.is_dir()}
        members = {name: member for name, member in members.items() if not any(map(is_hidden, name.parts))}
        if any(member.file_size > MAX_MEMBER_BYTES for member in members.values()):
            raise InputError(f"{path} unpacks to more than the limit of {MAX_MEMBER_BYTES >> 30} GiB.")
        stacks = [member for name, member in members.items() if name.suffix.lower() == ".mat"]
        images = [name for name in members if name.suffix.lower() in SUFFIXES]
        if len(stacks) == 1:
            return mat_images(path, archive.read(stacks[0])), False
    if stacks or not images:
        raise InputError(f"{path} must hold one results.mat, or images, but holds {len(stacks)} .mat files.")
    sources: dict[str, LazyImage] = {}
    # People zip the folder as often as its files.
    shared = set.intersection(*(set(image.parents) for image in images))
    depth = max((len(folder.parts) for folder in shared), default=0)
    for image in images:
        name = unicodedata.normalize("NFC", "/".join(image.with_suffix("").parts[depth:]))
        if name in sources:
            raise InputError(f"{sources[name].label} and {image} have the same name. Remove one of them.")
        sources[name] = LazyImage(f"{path}/{image}", partial(_open_member, path, members[image].filename), path)
    return sources, True


def _open_member(path: Path, member: str) -> Header:
    with _opened(path) as archive:
        return open_image(archive.read(member), f"{path}/{member}")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is cut short, damaged or not a zip file.") from error
    except RuntimeError as error:  # a password, or a method of compression that Python lacks
        raise InputError(f"Cannot unpack {path}: {error}. Zip it again, plainly.") from error
