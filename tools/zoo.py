"""``udctool zoo``."""

from typing import Annotated

import typer

from udctoolbox.tools.common import print_table

app = typer.Typer(help="List, describe and fetch ready-made models.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="A name that `udctool zoo list` shows.")]


@app.command("list")
def list_models() -> None:
    """List the models that commands take by name."""
    from udctoolbox.zoo.index import cards

    print_table(["Name", "Kind", "What it is"], [(c.name, c.kind, c.description) for c in cards().values()])


@app.command()
def info(name: Name) -> None:
    """Show a model's licence, training data, recipe and scores."""
    from udctoolbox.zoo.index import card

    entry = vars(card(name)).copy()
    scores = entry.pop("scores")
    for label, value in (*((key.replace("_", " "), value) for key, value in entry.items()), *scores.items()):
        if value != "":
            print(f"{label}: {value}")


@app.command()
def pull(name: Name) -> None:
    """Fetch a model now, and print the path of its file."""
    from udctoolbox.zoo import download

    print(download.pull(name))
