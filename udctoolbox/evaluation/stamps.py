"""Keys for remembered scores, costs and pictures, which change whenever anything behind them does."""

import hashlib
import inspect
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save as serialise

from udctoolbox.core.caches import digest
from udctoolbox.core.component import Model
from udctoolbox.data.pairs import LazyImage
from udctoolbox.errors import InputError


def file_stamp(path: Path) -> tuple[object, ...]:
    """The change time gives away a file that was replaced by one of the same size and date."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def image_stamp(source: LazyImage) -> tuple[object, ...]:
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
