"""The libraries of the ``diffusion`` extra."""

from importlib import import_module
from typing import Any, Literal

from udctoolbox.errors import InputError


def library(name: Literal["diffusers", "deepinv"]) -> Any:
    """Import one, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f'Diffusion models need {error.name}. In the clone, run: pip install ".[diffusion]"'
        ) from error
