"""``udctool leaderboard``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.core.files import check_output
from udctoolbox.tools.common import Device, print_table
from udctoolbox.tools.evaluate import Camera, InputSpace, Metrics, Protocol, Split
from udctoolbox.tools.restore import Mirror, Turn, Window

_ENTRIES = (
    "Models, folders of outputs, submissions or saved .json results. "
    "NAME=PATH names a row, and entries with the same name count as seeds of one method."
)
_OUTPUT = "Also write this table (.html, .md, .csv, .json, .tex) or figure (.pdf, .png). Can be repeated."
_DATA = "A folder of pairs or of captures, or NAME=FOLDER. Can be repeated; {data} in an entry stands for each name."
_DISPLAY = "toled or poled, if the dataset has pairs of both displays. Can be repeated."
_CROP = "A region to enlarge in the .pdf or .png figure. Can be repeated."
_RANK_BY = "The score to rank by: psnr, ssim, lpips, consistency, ..."


def leaderboard(
    entries: Annotated[list[str], typer.Argument(metavar="ENTRY...", help=_ENTRIES)],
    data: Annotated[list[str] | None, typer.Option(help=_DATA)] = None,
    output: Annotated[list[Path] | None, typer.Option("--output", "-o", help=_OUTPUT)] = None,
    crop: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE[:LEFT,TOP,SIZE]", help=_CROP, show_default="where entries differ")
    ] = None,
    protocol: Protocol = None,
    metric: Metrics = None,
    camera: Camera = None,
    lpips: Annotated[bool, typer.Option(help="Add LPIPS, which downloads 553 MB once and is slow on a CPU.")] = True,
    rank_by: Annotated[
        str | None, typer.Option(help=_RANK_BY, show_default="psnr, or niqe without clean images")
    ] = None,
    published: Annotated[list[str] | None, typer.Option(help="Quote published scores: toled, poled or synth.")] = None,
    split: Split = None,
    display: Annotated[list[str] | None, typer.Option(help=_DISPLAY)] = None,
    input_space: InputSpace = None,
    turn: Turn = 0,
    mirror: Mirror = False,
    window: Window = None,
    cache: Annotated[bool, typer.Option(help="Reuse the scores and timings of unchanged entries.")] = True,
    device: Device = None,
) -> None:
    """Rank restorers beside the untouched input, and say which differences are more than chance."""
    from udctoolbox.evaluation.leaderboard.figure import parse_crop
    from udctoolbox.evaluation.leaderboard.standings import FIGURES, SUFFIXES

    for path in output or ():
        check_output(path, *SUFFIXES, by="leaderboard")
    figures = [path for path in output or () if path.suffix.lower() in FIGURES]
    if [parse_crop(text) for text in crop or ()] and not figures:
        raise udctoolbox.InputError("--crop is for the figure. Add -o FILE.pdf or -o FILE.png.")
    standings = udctoolbox.leaderboard(
        entries,
        data or None,
        protocol=protocol,
        metrics=metric or (),
        camera=camera,
        lpips=lpips,
        rank_by=rank_by,
        published=published or (),
        split=split,
        display=display,
        input_space=input_space,
        turn=turn,
        mirror=mirror,
        window=window,
        cache=cache,
        device=device,
    )
    for table in standings.tables():
        print(table.title)
        print_table(table.header, table.rows)
        print(*table.notes, "", sep="\n")
    for path in sorted(output or (), key=figures.__contains__):  # so that a wrong crop loses no table
        print(f"Wrote {standings.write(path, crops=(crop or ()) if path in figures else ())}")
