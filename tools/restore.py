"""``udctool restore``."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import udctoolbox
from udctoolbox.tools.common import MODEL_HELP, Device, Precision, SelfEnsemble

Turn = Annotated[
    int, typer.Option(help="The input was rotated clockwise by this many degrees, and has no orientation tag.")
]
Mirror = Annotated[bool, typer.Option("--mirror", help="The input was mirrored left to right, before any rotation.")]
Window = Annotated[
    tuple[int, int, int, int] | None,
    typer.Option(metavar="LEFT TOP WIDTH HEIGHT", help="The part of the calibrated frame that a crop or zoom shows."),
]
Fuse = Annotated[bool, typer.Option(help="Fuse each frame of a clip with the earlier ones.")]


def restore(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, video files or folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder, or a .zip for the UDC 2020 challenge.")],
    input_space: Annotated[
        str | None, typer.Option(help="The colour space: linear or srgb.", show_default="as tagged, or the model's")
    ] = None,
    turn: Turn = 0,
    mirror: Mirror = False,
    window: Window = None,
    bits: Annotated[
        int | None, typer.Option(help="The depth of the data in 16-bit files, such as 12.", show_default="detected")
    ] = None,
    dng: Annotated[bool, typer.Option("--dng", help="Save RAW inputs as DNG, not developed.")] = False,
    fuse: Fuse = True,
    lossless: Annotated[bool, typer.Option("--lossless", help="Save clips as FFV1, in .mkv files.")] = False,
    crf: Annotated[
        int | None, typer.Option(help="The quality of clips, from 1 (best) to 51.", show_default="17")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
    report: Annotated[
        bool, typer.Option("--report", help="Also write report.html, which compares the files before and after.")
    ] = False,
    precision: Precision = "auto",
    self_ensemble: SelfEnsemble = False,
    device: Device = None,
) -> None:
    """Restore photos and clips, keeping their names and bit depth."""
    options: dict[str, Any] = dict(
        input_space=input_space, overwrite=overwrite, precision=precision, self_ensemble=self_ensemble, device=device
    )
    if output.suffix.lower() == ".zip":
        if turn or mirror or window or bits or dng or report:
            raise udctoolbox.InputError("--turn, --mirror, --window, --bits, --dng and --report need an output folder.")
        count = udctoolbox.write_submission(model, inputs, output, **options)
        print(f"Restored {count} image{'s' * (count > 1)} into {output}")
        return
    options |= dict(turn=turn, mirror=mirror, window=window, bits=bits, dng=dng, fuse=fuse, lossless=lossless, crf=crf)
    done = udctoolbox.restore_files(model, inputs, output, report=report, **options)
    if done.written:
        from udctoolbox.io.video import is_clip

        counts = Counter("clip" if is_clip(path) else "image" for path in done.written)
        print("Restored", " and ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items()), f"into {output}")
    if done.report:
        print(f"Report: {done.report}")
    if done.failed:
        raise udctoolbox.InputError("\n  ".join([f"{len(done.failed)} could not be restored:", *done.failed.values()]))
