"""``udctool leaderboard``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.core.files import check_output
from udctoolbox.tools.common import Device, Display, print_table
from udctoolbox.tools.evaluate import InputSpace, Metrics, Protocol, Split
from udctoolbox.tools.restore import Mirror, Turn, Window

_ENTRIES = "Models, folders of outputs, submissions or saved .json results. NAME=PATH names a row."
_OUTPUT = "Also write this .html, .md, .csv or .json file. Can be repeated."


def leaderboard(
    entries: Annotated[list[str], typer.Argument(metavar="ENTRY...", help=_ENTRIES)],
    data: Annotated[Path | None, typer.Option(help="A folder of pairs; saved results need none.")] = None,
    output: Annotated[list[Path] | None, typer.Option("--output", "-o", help=_OUTPUT)] = None,
    protocol: Protocol = None,
    metric: Metrics = None,
    lpips: Annotated[bool, typer.Option(help="LPIPS takes a CPU core about 3 s a megapixel.")] = True,
    rank_by: Annotated[str, typer.Option(help="A score or its metric: psnr, ssim, lpips, ...")] = "psnr",
    published: Annotated[list[str] | None, typer.Option(help="Quote published scores: toled, poled or synth.")] = None,
    split: Split = None,
    display: Display = None,
    input_space: InputSpace = None,
    turn: Turn = 0,
    mirror: Mirror = False,
    window: Window = None,
    cache: Annotated[bool, typer.Option(help="Reuse the scores and timings of unchanged entries.")] = True,
    device: Device = None,
) -> None:
    """Rank restorers beside the untouched input, and say which differences are more than chance."""
    from udctoolbox.evaluation.leaderboard.standings import SUFFIXES

    for path in output or ():
        check_output(path, *SUFFIXES, by="leaderboard")
    standings = udctoolbox.leaderboard(
        entries,
        data,
        protocol=protocol,
        metrics=metric or (),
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
    for path in output or ():
        print(f"Wrote {standings.write(path)}")
