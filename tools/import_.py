"""``udctool import``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.config import override, parse_overrides
from udctoolbox.core.console import note
from udctoolbox.tools.common import Assignments


def import_weights(
    weights: Annotated[Path, typer.Argument(help="A state dict, as .pth or .safetensors.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    kind: Annotated[
        str | None,
        typer.Option("--type", help="The registered restorer that the weights fit.", show_default="detected"),
    ] = None,
    assignments: Assignments = None,
    input_space: Annotated[
        str | None, typer.Option(help="The colour space of its training data: linear or srgb.", show_default="linear")
    ] = None,
    licence: Annotated[str, typer.Option(help="The terms of use to store in the file.")] = "unspecified",
) -> None:
    """Turn bare weights into a model file. No code in them is run."""
    model = override({"type": kind} if kind else {}, parse_overrides(assignments or []))
    restorer = udctoolbox.import_weights(
        weights, output, model=model, input_space=input_space or "linear", licence=licence
    )
    if input_space is None:
        note("Taking the model to work on linear images, as UDC 2020's are; --input-space srgb overrides that.")
    print(f"Wrote {output}, a {type(restorer).__name__}.")
