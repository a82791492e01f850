"""Writing files whole or not at all and never over a user's own, and where caches live."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from udctoolbox.errors import InputError

PathLike = str | os.PathLike[str]
LEDGER = ".udctool-outputs"
"""A hidden file beside outputs. Each line holds a command, and the name and hash of a file that it wrote there."""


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


def check_output(path: PathLike, *suffixes: str, new: bool = False, by: str | None = None) -> Path:
    """Refuse, before any work is spent, a file name that cannot be written or whose suffix is not one of these.

    With ``new``, for files that took long to make, one that exists is refused. With ``by``, the name of a command,
    one that exists is refused unless that command wrote it.
    """
    path = Path(path)
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise InputError(f"The output must be a file whose name ends in {' or '.join(suffixes)}, but is {path}.")
    if new and os.path.lexists(path):
        raise InputError(f"{path} exists. Remove it, or choose another name.")
    _refuse_foreign(path, by)
    make_folder(path.parent)
    return path


def made_by(path: PathLike, command: str) -> bool:
    """Whether ``command`` wrote this file under this name, and nothing has changed it since."""
    path = Path(path)
    return path.is_file() and _entry(path.name, path, command) in _ledger(path)


def _ledger(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return (path.parent / LEDGER).read_bytes()
    return b""


def _refuse_foreign(path: Path, command: str | None) -> None:
    empty = path.is_file() and not path.stat().st_size  # such as a temporary file that the caller has reserved
    if command and os.path.lexists(path) and not (empty or made_by(path, command)):
        raise InputError(
            f"{path} exists, and `udctool {command}` did not write it, or it has changed since. "
            "Move it away, or choose another name for the output."
        )


def _entry(name: str, content: Path, command: str) -> bytes:
    return json.dumps([command, name, sha256(content)]).encode() + b"\n"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_path(path: PathLike, *, by: str | None = None) -> Iterator[Path]:
    """Yield a hidden name beside ``path``, with the same suffix, that replaces ``path`` once written and synced.

    Give ``by`` for every file in a folder that the user may keep other files in. As in ``check_output``, it then
    replaces only that command's own earlier output.
    """
    path = Path(path)
    partial = make_folder(path.parent) / f".partial-{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        try:
            yield partial
        finally:
            _sync(partial)
        _refuse_foreign(path, by)
        if by and (entry := _entry(path.name, partial, by)) not in _ledger(path):
            with (path.parent / LEDGER).open("ab") as ledger:  # first, so that an interruption leaves either file ours
                ledger.write(entry)
        partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. What was there is unchanged.") from error
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """Flush a file to the disk. Libraries report a full one in their own ways or not at all, so try one more byte."""
    with suppress(FileNotFoundError), path.open("rb+", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\0")
        file.truncate(size)
        os.fsync(file.fileno())


def write_text(path: PathLike, text: str, *, by: str | None = None) -> None:
    """Write UTF-8 text atomically. For ``by``, see ``atomic_path``."""
    with atomic_path(path, by=by) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")  # for file names that are not UTF-8


def cache_dir(name: str) -> Path:
    """A folder of files that can be made again: under ``UDCTOOL_CACHE``, or the user's cache folder."""
    return Path(os.environ.get("UDCTOOL_CACHE") or user_cache_path("udctoolbox")) / name
