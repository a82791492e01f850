"""Tables of text, and how they are written as Markdown and for Jupyter. Names stay text in both."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from udctoolbox.reports.page import render


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What it sorts by, if not its text."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".rstrip() if self.detail else self.text


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str]


def notebook_html(tables: Sequence[Table]) -> str:
    """A fragment with no style or script of its own, so that it takes the notebook's."""
    return render("notebook.html", tables=tables)


def markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        cells: list[Sequence[object]] = [table.header, ["---"] * len(table.header), *table.rows]
        lines = (f"| {' | '.join(_plain_markdown(str(cell)) for cell in row)} |" for row in cells)
        parts += [f"## {_plain_markdown(table.title)}", "\n".join(lines), *map(_plain_markdown, table.notes)]
    return "\n\n".join(parts) + "\n"


def _plain_markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~$#@]|:(?=[/\w])|(?<=www)\.", r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\r\n]+", " ", text)
