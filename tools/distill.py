"""``udctool distill``."""

import inspect
from typing import Any

import udctoolbox
from udctoolbox.tools.train import launch, train


def distill(**options: Any) -> None:
    """Train a small student restorer with the help of a frozen --teacher; --demo makes its own."""
    launch(udctoolbox.distill, **options)


# Typer reads a command's options from these two, so they are train's, less those of other tasks.
_OPTIONS = [p for p in inspect.signature(train).parameters.values() if p.name not in ("pretrained", "restorer")]
distill.__signature__ = inspect.Signature(_OPTIONS)  # type: ignore[attr-defined]
distill.__annotations__ = train.__annotations__
