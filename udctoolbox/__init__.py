"""Calibrate, simulate and restore under-display cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from udctoolbox.errors import InputError as InputError

if TYPE_CHECKING:
    from udctoolbox.modelfile import save as save

# Imported on first use, so that `udctool --help` does not wait for torch.
_HOMES = {
    "save": "modelfile",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
