"""The leaderboard as one HTML page."""

import math
from collections.abc import Iterator, Sequence

from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME, Board, Row
from udctoolbox.evaluation.leaderboard.previews import CLEAN, Previews
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.tables import (
    COSTS,
    board_table,
    headings,
    latency_note,
    quoted_table,
    summary_table,
    tests_table,
)
from udctoolbox.evaluation.leaderboard.verdict import verdict
from udctoolbox.evaluation.results import column_title, label, stated_score
from udctoolbox.inference.cost import MACS_SIZE
from udctoolbox.reports.page import Report
from udctoolbox.reports.pictures import Scene, Version
from udctoolbox.reports.plots import Axes, log_ticks, new_plot
from udctoolbox.reports.tables import Cell, Table

_WORST, _MOST_SHOWN = 3, 8
_NEAR = 0.06  # points that are closer than this share of a plot have their letters written together


def page(boards: Sequence[Board], quoted: Sequence[Quoted], previews: Sequence[Previews | None]) -> str:
    """A board has ``previews`` if any of its entries was scored just now."""
    report = Report("Leaderboard", verdict(boards))
    if len(boards) > 1:
        report.heading((summary := summary_table(boards)).title)
        report.cells(summary)
    for board, heading, pictures in zip(boards, headings(boards), previews, strict=True):
        report.heading(f"Ranking on {heading}")
        report.text(f"Data: {(ranking := board_table(board)).title}.")
        report.cells(ranking)
        if board.comparisons:
            report.cells(tests := tests_table(board), fold=tests.title)
        report.cells(worst := _worst_table(board), fold=worst.title)
        if pictures:
            report.heading("Before and after, on the best entries' worst images", level=3)
            report.viewer(_scenes(board, pictures), board.dataset["pairs"])
        _plot_costs(report, board)
    if quoted:
        report.heading((quotes := quoted_table(quoted)).title)
        report.cells(quotes)
    return report.html()


def _worst_table(board: Board) -> Table:
    count, metric = min(_WORST, board.dataset["pairs"]), board.ranked_by
    rows = []
    for row in board.rows:
        cells = [Cell(image["name"], detail=stated_score(metric, image[metric])) for image in board.worst(row, count)]
        rows.append([Cell(row.name), *cells, *[Cell("-")] * (count - len(cells))])
    header = ["Entry", *("Worst", "Second", "Third")[:count]]
    return Table(f"Each entry's worst images, by {label(metric)}", header, rows, [])


def _scenes(board: Board, previews: Previews) -> Iterator[Scene]:
    """The worst image of each of the best entries, then their second worst, until there are enough."""
    rows = [row for row in board.rows if row.name in previews.entries and row.name != INPUT_NAME][:_MOST_SHOWN]
    worst = [[image["name"] for image in board.worst(row, _WORST)] for row in rows]
    images = list(dict.fromkeys(names[place] for place in range(_WORST) for names in worst if place < len(names)))
    entries = [(name, previews.entries[name]) for name in (INPUT_NAME, *(row.name for row in rows))]
    entries += [(CLEAN.name, CLEAN)] * previews.evaluator.paired
    for image in images[:_WORST] or [previews.evaluator.pairs[0].name]:
        pictures = previews.pictures(image, [entry for _, entry in entries])
        versions = [
            Version(name, picture, stated_score(board.ranked_by, previews.score(image, entry, board.ranked_by)))
            for (name, entry), picture in zip(entries, pictures, strict=True)
        ]
        yield Scene(image, versions)


def _plot_costs(report: Report, board: Board) -> None:
    """Quality against each cost. Rows are told apart by letters, since ranks can be shared and colours run out."""
    metric, rows = board.ranked_by, [row for row in board.rows if row.rank]
    lettered = {_letters(index): row for index, row in enumerate(rows)}
    captions = {
        "parameters": "Dashed lines are entries without a measured cost, such as folders of outputs."
        + " Vertical lines are the 95% intervals." * any(row.cost and row.intervals[metric] for row in rows),
        "macs": f"Multiply-accumulate operations for {MACS_SIZE}x{MACS_SIZE} pixels.",
        "latency_ms": latency_note(rows),
    }
    if keys := [key for key in COSTS if any(row.cost and row.cost[key] for row in rows)]:
        report.heading("Quality against cost", level=3)
    for key in keys:
        title, unit = COSTS[key]
        axes = new_plot(xlabel=title, ylabel=column_title(metric), xscale="log", ymargin=0.15)
        _draw_rows(axes, lettered, metric, key, unit)
        report.plot(axes, title.partition(" (")[0], captions[key])


def _draw_rows(axes: Axes, rows: dict[str, Row], metric: str, key: str, unit: float) -> None:
    costs = [row.cost[key] / unit for row in rows.values() if row.cost and row.cost[key]]
    axes.set_xlim(min(costs) / 2.5, max(costs) * 2.5)  # first, because a lone cost autoscales to a width of zero
    places = {}
    for index, (letter, row) in enumerate(rows.items()):
        mean, style = row.mean[metric], {"color": f"C{index}", "label": f"{letter}: {row.name}"}
        if cost := row.cost and row.cost[key] / unit:
            axes.plot(cost, mean, "o", **style)
            axes.vlines(cost, *(row.intervals[metric] or (mean, mean)), color=style["color"], alpha=0.5)
        else:
            axes.axhline(mean, linestyle="--", linewidth=1, **style)
        places[letter] = cost, mean
    axes.autoscale_view()
    log_ticks(axes.xaxis)
    to_shares, groups = (axes.transScale + axes.transLimits).transform, dict[tuple[float, ...], list[str]]()
    for letter, (cost, mean) in places.items():
        point = tuple(to_shares((cost or axes.get_xlim()[0], mean)))
        groups.setdefault(next((near for near in groups if math.dist(near, point) < _NEAR), point), []).append(letter)
    for point, letters in groups.items():
        axes.annotate(",".join(letters), point, (5, 4), axes.transAxes, "offset points", in_layout=False)


def _letters(index: int) -> str:
    """A to Z, then AA, as a spreadsheet names its columns."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
