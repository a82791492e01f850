"""Remembering what took long to compute, for as long as the package's code stays the same."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udctoolbox.core.files import atomic_path
from udctoolbox.errors import InputError

if TYPE_CHECKING:
    from torch import nn


class Memo:
    """Small files in a cache folder. One that is missing, damaged or cannot be written only costs time."""

    def __init__(self, folder: Path, enabled: bool = True) -> None:
        self.enabled, self.folder = enabled, folder

    def _path(self, key: object) -> Path:
        name = digest(_sources(), key)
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


@cache
def _sources() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()


def file_stamp(path: Path) -> tuple[object, ...]:
    """Changes when the file does. The change time gives away a replacement of the same size and date."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def weights_hash(module: "nn.Module") -> str:
    """A hash of the names, types, shapes and values of a module's tensors, whatever their device and layout."""
    from safetensors.torch import save as serialise

    weights = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        weights.update(serialise({name: tensor.cpu().contiguous()}))
    return weights.hexdigest()
