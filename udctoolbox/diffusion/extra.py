"""The libraries of the ``diffusion`` extra."""

from importlib import import_module
from typing import Any, Literal

from udctoolbox.errors import missing_extra


def library(name: Literal["diffusers", "deepinv"]) -> Any:
    """Import one, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise missing_extra("A diffusion model", "diffusion") from error
