"""The leaderboard as one HTML file."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from udctoolbox.data.pairs import Pair
from udctoolbox.evaluation.entries import INPUT, Entry
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME, Board
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.tables import COSTS, board_table, quoted_table, summary_table, tests_table
from udctoolbox.evaluation.results import format_score, label
from udctoolbox.evaluation.scoring import Evaluator
from udctoolbox.evaluation.sheets import Sheet
from udctoolbox.io.images import encode, to_pixels, to_tensor
from udctoolbox.reports.page import data_uri, figure_uri, new_figure, render, shrink
from udctoolbox.reports.tables import Cell, Table

_WORST, _MOST_SHOWN, _LONGEST_PX = 3, 8, 2048
_KEPT_PAIRS = 32
_CLEAN = Entry("clean (reference)", lambda pair, degraded, clean: clean, lambda pair: "clean")


class Previews:
    """Pictures of outputs. On a small dataset a model's are kept as it is scored, so the page need not run it again."""

    def __init__(self, evaluator: Evaluator, entries: Sequence[Entry]) -> None:
        self.evaluator = evaluator
        self.entries = {entry.name: entry for entry in reversed(entries)} | {INPUT_NAME: INPUT}
        """The first run of each row."""
        if len(evaluator.pairs) <= _KEPT_PAIRS and evaluator.memo.enabled:
            evaluator.on_output = self._keep

    def _keep(self, entry: Entry, sheet: Sheet, pixels: np.ndarray) -> None:
        if (
            entry.model is not None
            and entry is self.entries[entry.name]
            and self.evaluator.memo.read(_picture_key(entry, sheet)) is None
        ):
            self.evaluator.memo.write(_picture_key(entry, sheet), _jpeg(sheet.pair, pixels))

    def score(self, name: str, entry: Entry, metric: str) -> float | None:
        return self.evaluator.sheets[name].scores[entry].get(metric)

    def uris(self, name: str, entries: Sequence[Entry]) -> list[str]:
        sheet, memo, uris = self.evaluator.sheets[name], self.evaluator.memo, []
        halves = cache(sheet.pair.pixels)
        for entry in entries:
            if not (jpeg := memo.read(key := _picture_key(entry, sheet))):
                jpeg = _jpeg(sheet.pair, entry.output(sheet.pair, *halves()))
                if entry.stamp(sheet.pair) == sheet.stamps.get(entry, "clean"):  # else it may have changed since
                    memo.write(key, jpeg)
            uris.append(data_uri(jpeg, "jpeg"))
        return uris


def _picture_key(entry: Entry, sheet: Sheet) -> object:
    return "preview", sheet.key, sheet.stamps.get(entry, "clean")


def _jpeg(pair: Pair, pixels: np.ndarray) -> bytes:
    return encode(to_pixels(shrink(picture(pair, pixels), _LONGEST_PX)), ".jpeg")


def picture(pair: Pair, pixels: np.ndarray) -> Tensor:
    """RGB or grey (C, H, W), turned upright as the pair's files are shown."""
    channels = [1, 0, 2] if pixels.shape[2] == 4 else [0, 1, 2] if pixels.shape[2] == 3 else [0]  # Gr, R, B, Gb
    upright = pair.degraded.header().geometry.from_sensor(pixels)
    return to_tensor(upright)[channels]


def page(boards: Sequence[Board], quoted: Sequence[Quoted], previews: Sequence[Previews | None]) -> str:
    """A board has ``previews`` if any of its entries was scored just now."""
    sections = [
        {
            "table": board_table(board),
            "tests": tests_table(board),
            "plot": _plot(board),
            "worst": _worst_table(board),
            "viewer": _viewer(board, pictures) if pictures else None,
        }
        for board, pictures in zip(boards, previews, strict=True)
    ]
    quotes = quoted_table(quoted) if quoted else None
    summary = summary_table(boards) if len(boards) > 1 else None
    return render("leaderboard.html", title="Leaderboard", summary=summary, boards=sections, quoted=quotes)


def _worst_table(board: Board) -> Table:
    count, metric = min(_WORST, board.dataset["pairs"]), board.ranked_by
    rows = []
    for row in board.rows:
        cells = [Cell(i["name"], i[metric], f"({format_score(metric, i[metric])})") for i in board.worst(row, count)]
        rows.append([Cell(row.name), *cells, *[Cell("-")] * (count - len(cells))])
    return Table(f"Worst images, by {label(metric)}", ["Entry", *("Worst", "Second", "Third")[:count]], rows, [])


def _viewer(board: Board, previews: Previews) -> dict[str, Any]:
    """The worst image of each of the best entries, then their second worst, until there are enough."""
    rows = [row for row in board.rows if row.name in previews.entries and row.name != INPUT_NAME][:_MOST_SHOWN]
    worst = [[image["name"] for image in board.worst(row, _WORST)] for row in rows]
    names = list(dict.fromkeys(names[place] for place in range(_WORST) for names in worst if place < len(names)))
    rows.insert(0, next(row for row in board.rows if row.name == INPUT_NAME))
    entries, clean, images = [previews.entries[row.name] for row in rows], [_CLEAN] * previews.evaluator.paired, []
    for name in names[:_WORST] or [previews.evaluator.pairs[0].name]:
        scores = [previews.score(name, entry, board.ranked_by) for entry in entries]
        uris = previews.uris(name, entries + clean)
        captions = [f"{format_score(board.ranked_by, score)} {label(board.ranked_by)}" for score in scores]
        images.append({"name": name, "uris": uris, "scores": [*captions, ""]})
    return {"entries": [row.name for row in rows] + [entry.name for entry in clean], "images": images}


def _plot(board: Board) -> dict[str, Any] | None:
    """Quality against each cost. An entry that is no model has no cost, and is a line."""
    rows = [row for row in board.rows if row.rank]
    if not any(row.cost for row in rows):
        return None
    from matplotlib.colors import to_hex
    from matplotlib.ticker import LogLocator, NullFormatter

    metric, (figure, axes) = board.ranked_by, new_figure(len(COSTS), height=3.6)
    colours = [to_hex(f"C{index}") for index in range(len(rows))]
    for plot, (key, (title, unit)) in zip(axes, COSTS.items(), strict=True):
        for row, colour in zip(rows, colours, strict=True):
            mean = row.mean[metric]
            if row.cost and (cost := row.cost[key] / unit):
                plot.plot(cost, mean, "o", color=colour)
                plot.vlines(cost, *(row.intervals[metric] or (mean, mean)), color=colour, alpha=0.5)
                plot.annotate(str(row.rank), (cost, mean), xytext=(5, 4), textcoords="offset points")
            else:
                plot.axhline(mean, color=colour, linestyle="--", linewidth=1)
        plot.set(xlabel=title, xscale="log", xmargin=0.15, ymargin=0.15)
        plot.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
        plot.grid(alpha=0.3)
    axes[0].set_ylabel(label(metric))
    # The legend is HTML, because matplotlib's font lacks most scripts and it reads "$" as mathematics.
    return {"uri": figure_uri(figure, dpi=200), "legend": list(zip(rows, colours, strict=True))}
