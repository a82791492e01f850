"""``udctool synthesize``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.tools.common import Assignments, Device


def synthesize(
    generator: Annotated[str, typer.Argument(help="A zoo name, a model file, a work dir or a generator config.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder that gets LQ/ and HQ/.")],
    clean_dir: Annotated[
        Path | None, typer.Argument(help="Clean photos or clips.", show_default="procedural scenes")
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(help="The number of pairs, or of a clip's frames.", show_default="one for each photo, or 16"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes the scenes and the noise.")] = 0,
    size: Annotated[tuple[int, int] | None, typer.Option(metavar="HEIGHT WIDTH", help="The frames' size.")] = None,
    input_space: Annotated[
        str | None, typer.Option(help="The photos' colour space: srgb or linear.", show_default="as tagged, or srgb")
    ] = None,
    bits: Annotated[int, typer.Option(help="The files' bit depth: 8 or 16.")] = 8,
    crf: Annotated[int | None, typer.Option(help="Compress degraded clips with H.264, from 1 (best) to 51.")] = None,
    lossless: Annotated[bool, typer.Option("--lossless", help="Save degraded clips as FFV1: the default.")] = False,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Simulate training pairs. Run it again to continue after an interruption."""
    names = udctoolbox.synthesize(
        generator,
        clean_dir,
        output=output,
        count=count,
        seed=seed,
        size=size,
        input_space=input_space,
        bits=bits,
        crf=crf,
        lossless=lossless,
        overrides=parse_overrides(assignments or []),
        device=device,
    )
    print(f"{len(names)} simulated pair{'s' * (len(names) > 1)} in {output / 'LQ'} and {output / 'HQ'}")
