"""Tables of text, and how they are written as Markdown and for Jupyter. Names stay text in both."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from udctoolbox.reports.templating import render

_PHONE_LETTERS = 41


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
    highest_first: Collection[int] | None = None
    """If a page lets the reader sort it: the columns in which higher is better."""

    def is_wide(self) -> bool:
        """Whether its columns would not fit across a phone, each as wide as its longest word."""
        columns = zip(self.header, *self.rows, strict=True)
        widths = [max((len(word) for cell in column for word in str(cell).split()), default=0) for column in columns]
        return len(widths) > 2 and sum(widths) + len(widths) > _PHONE_LETTERS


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
