"""``udctool adapt``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.core.console import note
from udctoolbox.tools.common import Assignments, Device, Display, Exclude, print_table


def adapt(
    data: Annotated[Path, typer.Argument(help="A folder of one or more pairs.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The restorer's .safetensors file.")],
    minutes: Annotated[float | None, typer.Option(help="For the whole job.", show_default="10")] = None,
    steps: Annotated[int | None, typer.Option(help="For each training; unlike minutes, repeatable.")] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Also score up to four held-out pairs.")
    ] = False,
    exclude: Exclude = None,
    input_space: Annotated[
        str | None, typer.Option(help="Of the pairs: linear or srgb.", show_default="linear")
    ] = None,
    display: Display = None,
    licence: Annotated[str, typer.Option(help="The terms of use to store in the file.")] = "unspecified",
    seed: Annotated[int, typer.Option(help="Fixes the weights, scenes and noise.")] = 0,
    work_dir: Annotated[Path | None, typer.Option(show_default="work_dirs/adapt_NAME")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted job.")] = False,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Make a restorer for your camera from a few pairs: calibrate, simulate, train and report."""
    from udctoolbox.workflows.held_out import score_table

    if input_space is None:
        note("Taking the pairs to be linear; --input-space overrides that.")
    done = udctoolbox.adapt(
        data,
        output,
        minutes=minutes,
        steps=steps,
        leave_one_out=leave_one_out,
        exclude=exclude or (),
        input_space=input_space or "linear",
        display=display,
        licence=licence,
        seed=seed,
        work_dir=work_dir,
        resume=resume,
        overrides=parse_overrides(assignments or []),
        device=device,
    )
    if done.held_out:
        print_table(*score_table(done.held_out))
    print(f"Model:  {done.model}\nCamera: {done.camera}\nReport: {done.report}")
