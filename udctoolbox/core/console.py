"""Notes and progress bars. They go to standard error, so that standard output holds only results."""

import os

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Markup is off because messages quote file names, which may hold brackets. Under torchrun only rank 0 speaks.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, quiet=os.environ.get("RANK", "0") != "0")


def note(message: str) -> None:
    """Tell the user something; paths and commands are never broken across lines."""
    console.print(message, soft_wrap=True)


def progress_bar() -> Progress:
    """A bar that vanishes when done and stays silent outside a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
