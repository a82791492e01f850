"""Keys for cached scores, costs and pictures, which change whenever anything behind them does.

Nothing can tell what a user's own code depends on: base classes, helpers, globals or files. So only this package's
code, unchanged since the process started, gets a stamp. Anything else gets ``None``, which means "do not cache".
"""

import inspect
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from types import FunctionType, ModuleType

import psutil

from udctoolbox.core.caches import digest, file_stamp, weights_hash
from udctoolbox.core.component import Model
from udctoolbox.data.lazy import LazyImage

_PACKAGE = "udctoolbox"
_LAYER_LIBRARIES = ("torch", "timm", "einops", "diffusers")  # whose modules the package's models are built from


def image_stamp(image: LazyImage) -> tuple[object, ...]:
    assert image.file
    return file_stamp(image.file), image.label.removeprefix(str(image.file))  # the rest names a frame of a .mat or zip


def package_was_edited() -> bool:
    """Whether a source file is newer than this process, which may then be running either version of it."""
    started = psutil.Process().create_time()
    return any(path.stat().st_ctime > started for path in Path(__file__).parents[1].rglob("*.py"))


def model_stamp(model: Model) -> str | None:
    """A hash of the code, arguments, preprocessing and weights of a model that was just read from a file."""
    code = code_stamp({type(part) for part in model.modules()})
    return code and digest(code, model.config(), asdict(model.info), weights_hash(model), model.device.type)


def code_stamp(kinds: Iterable[type]) -> str | None:
    """A hash of what the package's source files do not fix: libraries' versions, and constants that were reassigned.

    It visits the classes, their modules and whatever of the package those import. It is ``None`` if a class is a
    plugin's or the user's, or if a function or method there has been replaced by the user's.
    """
    pending: list[type | ModuleType] = list(kinds)
    if any(_top_level(kind) not in (_PACKAGE, *_LAYER_LIBRARIES) for kind in pending):
        return None
    visited, facts = set(), set()
    while pending:
        if (owner := pending.pop()) in visited:
            continue
        visited.add(owner)
        own = _top_level(owner) == _PACKAGE
        reached: list[object] = []
        if isinstance(owner, type):
            pending += owner.__bases__
            reached.append(sys.modules.get(owner.__module__))
        for name, value in list(vars(owner).items()):
            value = value.fget if isinstance(value, property) else value
            function = value.__func__ if isinstance(value, classmethod | staticmethod) else value
            if isinstance(function, FunctionType) and _is_users(function):
                return None
            if own and isinstance(value, int | float | str) and not name.startswith("__"):
                facts.add(ascii((owner.__name__, name, value)))
            reached.append(function)
        for value in reached if own else ():
            if isinstance(value, type | ModuleType | FunctionType):
                library = _top_level(value)
                facts.add(ascii((library, getattr(sys.modules.get(library), "__version__", None))))
                if library == _PACKAGE:
                    pending.append(sys.modules[value.__module__] if isinstance(value, FunctionType) else value)
    return digest(sorted(facts), sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in kinds))


def _top_level(code: type | ModuleType | FunctionType) -> str:
    return (code.__name__ if isinstance(code, ModuleType) else code.__module__ or "").partition(".")[0]


def _is_users(function: FunctionType) -> bool:
    """Whether it, or what it decorates, was written neither in this package nor in an installed library."""
    for layer in (function, inspect.unwrap(function)):
        scope = getattr(layer, "__globals__", {"__name__": "builtins"})
        library = str(scope.get("__name__")).partition(".")[0]
        standard = library in sys.stdlib_module_names or library.startswith("namedtuple_")
        installed = re.search(r"[/\\](site|dist)-packages[/\\]", str(scope.get("__file__")))
        if not (library == _PACKAGE or standard or installed):
            return True
    return False
