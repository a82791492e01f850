"""The folder that holds a run. Nothing in it depends on where it is, so it can be moved."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from udctoolbox.config import Config, dump_config
from udctoolbox.core.files import LEDGER, PathLike, made_by, make_folder, write_text
from udctoolbox.errors import InputError
from udctoolbox.io.images import is_hidden, natural_order
from udctoolbox.zoo.loading import MODEL_FILE

DEFAULT_ROOT = Path("work_dirs")
_LOCK = ".udctool.lock"
_CACHED = re.compile(r"([0-9a-f]{16,}.*|photos|\.partial-.*)\.(npy|json)")


@dataclass
class Record:
    """The content of ``run.json``: what a run was started with."""

    config: Config
    overrides: dict[str, Any]
    demo: bool
    format: int = 2
    """A run keeps the one that it began in, which says what the names in its config mean."""


class WorkDir:
    """The names of a run's files."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.model, self.config = self.path / MODEL_FILE, self.path / "config.py"
        self.result, self.report = self.path / "result.json", self.path / "report.html"
        self.checkpoints, self.logs = self.path / "checkpoints", self.path / "logs"
        self.cache, self.demo_data = self.path / "cache", self.path / "demo_data"
        self._record, self._copies = self.path / "run.json", self.path / "sources"

    @classmethod
    @contextmanager
    def claim(
        cls, path: PathLike | None, name: str, *, resume: bool = False, record: str = "run.json"
    ) -> Iterator["WorkDir"]:
        """A locked folder: a new one as from ``create``, or the ``latest`` if it holds the file ``record``."""
        made = path is None or not Path(path).exists()
        folder = cls(cls.latest(path, name)) if resume else cls.create(path, name)
        if resume and not (folder.path / record).is_file():
            raise InputError(f"There is no run to resume in {folder.path}. Name its folder with --work-dir.")
        with locked(folder.path):
            if not resume:
                cls.create(folder.path, name)  # another run may have filled it before we had the lock
            try:
                yield folder
            finally:
                with suppress(OSError):  # a job that could not start leaves no trace
                    if all(is_hidden(entry.name) for entry in folder.path.iterdir()):
                        (folder.path / _LOCK).unlink()
                        if made:
                            folder.path.rmdir()

    @classmethod
    def create(cls, path: PathLike | None, name: str) -> "WorkDir":
        """An empty folder: ``path``, or the first free one of ``work_dirs/NAME``, ``NAME-2``, ..."""
        if path is not None:
            if Path(path).is_dir() and any(not is_hidden(entry.name) for entry in Path(path).iterdir()):
                raise InputError(f"{path} is not empty. Continue its run with --resume, or choose another --work-dir.")
            return cls(make_folder(path))
        root = make_folder(DEFAULT_ROOT)
        for number in count(1):
            try:
                (folder := root / (name if number == 1 else f"{name}-{number}")).mkdir()
                break
            except FileExistsError:
                continue
        return cls(folder)

    @staticmethod
    def latest(path: PathLike | None, name: str) -> Path:
        """``path``, or the last folder that ``create`` named after ``name``."""
        numbered = (run for run in DEFAULT_ROOT.glob("*") if re.fullmatch(rf"{re.escape(name)}-[0-9]+", run.name))
        return max(numbered, key=natural_order, default=DEFAULT_ROOT / name) if path is None else Path(path)

    def clear(self) -> None:
        """Take back what a run that could not start has written."""
        for folder in (self.cache, self.demo_data, self._copies):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self._record, self.config):
            file.unlink(missing_ok=True)

    def remove_cache(self) -> None:
        """Remove the decoded pairs, and their folder unless the user has put something in it."""
        with suppress(OSError):
            for file in self.cache.iterdir():
                if _CACHED.fullmatch(file.name):
                    file.unlink()
            self.cache.rmdir()

    def has_record(self) -> bool:
        return self._record.is_file()

    def read_record(self) -> Record:
        try:
            return Record(**json.loads(self._record.read_text("utf-8-sig")))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._record} is damaged, so this run cannot be resumed.") from error

    def write_record(self, record: Record) -> None:
        """Write ``run.json``, and ``config.py`` unless the user has edited it."""
        written = dump_config(self.read_record().config) if self.has_record() else None
        if not self.config.exists() or self.config.read_text("utf-8", "replace") == written:
            write_text(self.config, dump_config(record.config))
        write_text(self._record, json.dumps(asdict(record), indent=2))

    def check_outputs(self, *, make_way: bool = False) -> None:
        """Refuse to go on if finishing would replace a file of the user's. ``make_way`` is for writing them now."""
        outputs = (self.model, self.result, self.report)
        if all(map(Path.is_file, outputs)) and not (self.path / LEDGER).exists():
            for path in outputs * make_way:  # of a run that an earlier release finished, which kept no ledger
                path.unlink()
            return
        for path in outputs:
            if path.exists() and not made_by(path, "train"):
                raise InputError(f"{path} is not as this run wrote it, and would be replaced. Move it, then --resume.")

    def copy_of(self, key: str) -> Path:
        """The copy of the model that the config loads as ``key``, which keeps a resumed run on the same weights."""
        return self._copies / f"{key}.safetensors"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep every other process and thread out of ``folder``. The system frees the lock of one that is killed."""
    lock = FileLock(make_folder(folder) / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, stop it, or choose another --work-dir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_part_of_adapt(path: Path) -> bool:
    """Whether a run or a report lies in the work dir of ``udctool adapt``, or in one of its folds."""
    return any((folder / "adapt.json").is_file() for folder in path.resolve().parents[:2])
