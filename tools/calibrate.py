"""``udctool calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.core.console import note
from udctoolbox.tools.common import Device, Display, Exclude, print_table


def calibrate(
    data: Annotated[Path, typer.Argument(help="A folder of one or more pairs.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The camera's .safetensors file.")],
    input_space: Annotated[str, typer.Option(help="Of the pairs: linear or srgb.")] = "linear",
    display: Display = None,
    exclude: Exclude = None,
    licence: Annotated[str, typer.Option(help="The terms of use to store in the file.")] = "unspecified",
    device: Device = None,
) -> None:
    """Fit a generator to a camera: its blur, haze, shading and noise."""
    from udctoolbox.workflows.calibration_report import score_table

    note(f"Taking the pairs to be {input_space}; --input-space says otherwise.")
    result = udctoolbox.calibrate(
        data, output, input_space=input_space, display=display, licence=licence, exclude=exclude or (), device=device
    )
    print_table(*score_table(result.findings))
    print(f"Camera: {output}\nReport: {result.report}")
