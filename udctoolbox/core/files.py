"""Writing files whole or not at all, and where caches live."""

import errno
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from udctoolbox.errors import InputError

PathLike = str | os.PathLike[str]


def one_or_more(paths: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]


def make_folder(path: PathLike) -> Path:
    """Create a folder that results will go to, or say why they cannot."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to the folder {path}. Choose another.")
    return Path(path)


def check_output(path: PathLike, *suffixes: str, new: bool = False) -> Path:
    """Refuse, before any work is spent, a file name that cannot be written or whose suffix is not one of these.

    With ``new``, for files that took long to make, one that exists is refused too.
    """
    path = Path(path)
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise InputError(f"The output must be a file whose name ends in {' or '.join(suffixes)}, but is {path}.")
    if new and path.exists():
        raise InputError(f"{path} exists. Remove it, or choose another name.")
    make_folder(path.parent)
    return path


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden name beside ``path``, with the same suffix, that replaces ``path`` once written and synced."""
    path = Path(path)
    make_folder(path.parent)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. What was there is unchanged.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def cache_dir(name: str) -> Path:
    """A folder of files that can be made again: under ``UDCTOOL_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("UDCTOOL_CACHE") or user_cache_path("udctoolbox")) / name
