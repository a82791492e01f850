"""``udctool align``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.tools.common import Display, Exclude


def align(
    data: Annotated[Path, typer.Argument(help="A folder of pairs; all its splits are aligned.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for LQ/, HQ/ and masks/.")],
    input_space: Annotated[
        str | None, typer.Option(help="The pairs' colour space: linear or srgb.", show_default="as tagged, or linear")
    ] = None,
    display: Display = None,
    exclude: Exclude = None,
) -> None:
    """Register each clean image to its degraded one, match exposures, and mask what moved."""
    result = udctoolbox.align(data, output, input_space=input_space, display=display, exclude=exclude or ())
    for name, found in result.changed.items():
        print(f"{name}: {found}.")
    for name, reason in result.rejected.items():
        print(f"{name} is left out: {reason}.")
    print(f"Pairs in {output}: {len(result.pairs)}, of which {len(result.changed)} needed correcting.")
