"""Importing mmcv, and checking the names that are handed to it.

mmengine's registries import and call any name that they do not know. A model file is untrusted, so every name is
checked before mmcv sees it.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from udctoolbox.errors import InputError, unknown


def require(module: str) -> ModuleType:
    """One of mmcv's modules, or an error that says how to install it."""
    if find_spec("mmcv") is None:
        raise InputError("This needs mmcv. Install it with `pip install --no-deps mmcv-lite==2.2.0`.")
    return import_module(module)


def type_of(config: Any, kind: str, known: Collection[str]) -> str:
    """The ``type`` of a config, which must be a known name."""
    if not isinstance(config, Mapping) or not isinstance(config.get("type"), str):
        raise InputError(f"Expected an {kind}, as dict(type=NAME, ...), but got {config!r}.")
    if config["type"] not in known:
        raise unknown(kind, config["type"], known)
    if "_scope_" in config:  # mmengine imports the package that a scope names
        raise InputError(f"{config['type']} cannot have a `_scope_`: only mmcv's own registry is used.")
    return config["type"]


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Turn the assertions with which mmcv refuses an argument into a message."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"mmcv refuses the arguments of {what}: {str(error) or 'an assertion failed'}") from error
