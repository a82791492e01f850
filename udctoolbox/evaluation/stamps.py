"""Keys for remembered scores, costs and pictures, which change whenever anything behind them does."""

import inspect
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from udctoolbox.core.caches import digest, file_stamp, weights_hash
from udctoolbox.core.component import Model
from udctoolbox.data.pairs import LazyImage
from udctoolbox.errors import InputError


def image_stamp(image: LazyImage) -> tuple[object, ...]:
    assert image.file
    return file_stamp(image.file), image.label.removeprefix(str(image.file))  # the rest names a frame of a .mat or zip


def code_stamp(kind: type) -> object:
    """Changes when the file that defines a component is edited."""
    with suppress(OSError, TypeError):
        return file_stamp(Path(inspect.getfile(kind)))
    return kind.__qualname__


def model_stamp(model: Model) -> str:
    """A hash of a model's code, arguments, preprocessing and weights, wherever they came from."""
    config: object = model.arguments
    with suppress(InputError):  # a model in memory need not be registered
        config = model.config()
    return digest(code_stamp(type(model)), config, asdict(model.info), weights_hash(model), model.device.type)
