"""The folder that holds a run. Nothing in it depends on where it is, so it can be moved."""

import json
import re
import shutil
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from udctoolbox.config import Config, dump_config
from udctoolbox.core.files import PathLike, make_folder, write_text
from udctoolbox.errors import InputError
from udctoolbox.io.images import is_hidden, natural_order
from udctoolbox.zoo.loading import MODEL_FILE

DEFAULT_ROOT = Path("work_dirs")


@dataclass
class Record:
    """The content of ``run.json``: what a run was started with."""

    config: Config
    overrides: dict[str, Any]
    demo: bool
    format: int = 1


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

    @classmethod
    def existing(cls, path: PathLike | None, name: str) -> "WorkDir":
        """The run in ``latest(path, name)``."""
        path = cls.latest(path, name)
        if not cls(path).has_record():
            raise InputError(f"There is no run to resume in {path}. Name its folder with --work-dir.")
        return cls(path)

    def clear(self) -> None:
        """Take back what a run that could not start has written."""
        for folder in (self.cache, self.demo_data, self._copies, self.logs):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self._record, self.config):
            file.unlink(missing_ok=True)
        if not any(self.path.iterdir()) and self.path.resolve() != Path.cwd():
            self.path.rmdir()

    def has_record(self) -> bool:
        return self._record.is_file()

    def read_record(self) -> Record:
        try:
            return Record(**json.loads(self._record.read_text("utf-8-sig")))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._record} is damaged, so this run cannot be resumed.") from error

    def write_record(self, record: Record) -> None:
        write_text(self.config, dump_config(record.config))
        write_text(self._record, json.dumps(asdict(record), indent=2))

    def copy_of(self, key: str) -> Path:
        """The copy of the model that the config loads as ``key``, which keeps a resumed run on the same weights."""
        return self._copies / f"{key}.safetensors"
