"""``udctool adapt``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.tools.common import Assignments, Device, Display, Exclude, print_table


def adapt(
    data: Annotated[Path, typer.Argument(help="A folder of pairs in LQ/ and HQ/, or a camera from calibrate.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The restorer's .safetensors file.")],
    minutes: Annotated[float | None, typer.Option(help="The time for the whole job.", show_default="10")] = None,
    steps: Annotated[int | None, typer.Option(help="Train for this many steps, which is repeatable.")] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Score the model by cross-validation on up to four scenes.")
    ] = False,
    hold_out: Annotated[bool, typer.Option(help="With eight scenes or more, hold out a tenth for scoring.")] = True,
    photos: Annotated[Path | None, typer.Option(help="A folder of clean sRGB photos, as scenes to simulate.")] = None,
    exclude: Exclude = None,
    input_space: Annotated[
        str | None, typer.Option(help="The pairs' colour space: linear or srgb.", show_default="as tagged, or detected")
    ] = None,
    display: Display = None,
    licence: Annotated[str, typer.Option(help="The terms of use to store in the file.")] = "unspecified",
    seed: Annotated[int, typer.Option(help="Fixes the weights, scenes and noise.")] = 0,
    work_dir: Annotated[
        Path | None, typer.Option(help="The folder for intermediate files.", show_default="work_dirs/adapt_NAME")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted job.")] = False,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Make a restorer for your camera from a few pairs: align, calibrate, simulate, train and check."""
    from udctoolbox.workflows.held_out import score_table

    done = udctoolbox.adapt(
        data,
        output,
        minutes=minutes,
        steps=steps,
        leave_one_out=leave_one_out,
        hold_out=hold_out,
        photos=photos,
        exclude=exclude or (),
        input_space=input_space,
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
