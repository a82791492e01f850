"""Options and output that several commands share."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

MODEL_HELP = "A zoo name, a model file, or the work dir of a training run."

Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1, ...", show_default="a GPU if there is one")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key.")]
Precision = Annotated[str, typer.Option(help="fp32, fp16, bf16, or auto, which uses 16 bits where that is safe.")]
SelfEnsemble = Annotated[bool, typer.Option("--self-ensemble", help="Average over eight flips and rotations.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A pair to leave out. Can be repeated.")]
_PLUGIN = "A Python file or module that registers components of your own. Can be repeated."
Plugins = Annotated[list[str] | None, typer.Option("--plugin", metavar="FILE_OR_MODULE", help=_PLUGIN)]
Display = Annotated[str | None, typer.Option(help="toled or poled, if the dataset has pairs of both displays.")]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print to standard output. Cells are text, never markup, and are not cut short when piped."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 240
    console.print(table)
