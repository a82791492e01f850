"""A self-contained HTML page. It opens with its verdict, and its pictures, style and scripts are inside the file."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from udctoolbox.core.files import PathLike, write_text
from udctoolbox.reports.pictures import DETAIL_PX, LONGEST_PX, Scene, as_many_as_fit
from udctoolbox.reports.plots import Axes, Plot
from udctoolbox.reports.tables import Cell, Table
from udctoolbox.reports.templating import render

SIMULATED = "The data is simulated: these scores say nothing about a real camera."
Tone = Literal["good", "neutral", "doubtful", "bad"]
_MOST_NAMED = 6


@dataclass(frozen=True)
class Verdict:
    """What a page concludes, why, and what to do next, in full sentences."""

    tone: Tone
    headline: str
    reasons: Sequence[str]
    warnings: Sequence[str]
    next_step: str
    command: str = ""


def command_line(*words: object) -> str:
    """A ``udctool`` command that can be pasted into a shell."""
    return shlex.join(["udctool", *map(str, words)])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def named(items: Iterable[object]) -> str:
    """The first few items, as a list within a sentence."""
    names = list(map(str, items))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Report:
    """A page built from top to bottom. Each kind of block is a macro in blocks.html."""

    def __init__(self, title: str, verdict: Verdict) -> None:
        self.title, self.verdict = title, verdict
        self.blocks: list[tuple[str, dict[str, Any]]] = []

    def _add(self, kind: str, **arguments: Any) -> None:
        self.blocks.append((kind, arguments))

    def heading(self, text: str, level: int = 2) -> None:
        self._add("heading", text=text, level=level)

    def text(self, text: str) -> None:
        self._add("paragraph", text=text)

    def link(self, text: str, target: Path) -> None:
        """A link to another page, relative to this one."""
        self._add("link", text=text, target=quote(target.as_posix(), errors="surrogateescape"))

    def code(self, title: str, text: str) -> None:
        """A listing, which is folded away under its title."""
        self._add("code", title=title, text=text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], *, fold: str = "") -> None:
        """A plain table. With ``fold``, it is folded away under that title."""
        self.cells(Table("", list(header), [[Cell(str(value)) for value in row] for row in rows], []), fold=fold)

    def cells(self, table: Table, *, fold: str = "") -> None:
        """A table with its notes, which the reader can sort if it has ``highest_first``."""
        self._add("table", table=table, fold=fold)

    def plot(self, axes: Axes, title: str, caption: str) -> None:
        """Plots that follow each other stand side by side, as far as the screen allows."""
        if not self.blocks or self.blocks[-1][0] != "plots":
            self._add("plots", plots=[])
        self.blocks[-1][1]["plots"].append(Plot.of(axes, title, caption))

    def viewer(self, scenes: Iterable[Scene], total: int) -> None:
        """The before/after viewer, with as many of the scenes as fit. ``total`` is how many images there are in all."""
        self._add("viewer", scenes=as_many_as_fit(scenes), total=total, longest_px=LONGEST_PX, detail_px=DETAIL_PX)

    def html(self) -> str:
        return render("page.html", title=self.title, verdict=self.verdict, blocks=self.blocks)

    def write(self, path: PathLike, *, by: str | None = None) -> Path:
        """With ``by``, the name of a command, only that command's own earlier output is replaced."""
        write_text(path, self.html(), by=by)
        return Path(path)
