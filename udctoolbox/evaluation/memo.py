"""Remembering scores, costs and pictures, under keys that change whenever anything behind them does."""

import hashlib
import inspect
import json
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors.torch import save as serialise

from udctoolbox.component import Model
from udctoolbox.data.pairs import Source
from udctoolbox.errors import InputError
from udctoolbox.files import atomic_path, cache_dir


class Memo:
    """Small files in the cache folder. One that is missing, damaged or cannot be written only costs time."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled, self.folder, self.release = enabled, cache_dir("leaderboard"), version("udctoolbox")

    def _path(self, key: object) -> Path:
        name = digest(self.release, key)
        return self.folder / name[:2] / name

    def read(self, key: object) -> bytes | None:
        with suppress(OSError):
            return self._path(key).read_bytes() if self.enabled else None
        return None

    def write(self, key: object, content: bytes) -> None:
        if self.enabled:
            with suppress(OSError, InputError), atomic_path(self._path(key)) as partial:
                partial.write_bytes(content)

    def get(self, key: object) -> dict[str, Any]:
        with suppress(ValueError):
            return dict(json.loads(self.read(key) or "{}"))
        return {}

    def put(self, key: object, record: dict[str, Any]) -> None:
        self.write(key, json.dumps(record).encode())


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def file_stamp(path: Path) -> tuple[object, ...]:
    """The change time gives away a file that was replaced by one of the same size and date."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def source_stamp(source: Source) -> tuple[object, ...]:
    assert source.file
    return file_stamp(source.file), source.label.removeprefix(str(source.file))  # the rest says where in the file


def code_stamp(kind: type) -> object:
    """Changes when the file that defines a component is edited."""
    with suppress(OSError, TypeError):
        return file_stamp(Path(inspect.getfile(kind)))
    return kind.__qualname__


def model_stamp(model: Model) -> str:
    """A hash of a model's code, arguments, preprocessing and weights, wherever they came from."""
    weights = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        weights.update(serialise({name: tensor.cpu().contiguous()}))
    config: object = model.arguments
    with suppress(InputError):  # a model in memory need not be registered
        config = model.config()
    return digest(code_stamp(type(model)), config, asdict(model.info), weights.hexdigest(), model.device.type)
