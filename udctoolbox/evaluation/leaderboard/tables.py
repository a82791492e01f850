"""A board in words and cells, the same for the terminal, Markdown and HTML."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from udctoolbox.evaluation.leaderboard.boards import DIFFERENT, INPUT_NAME, TIED, TOO_FEW, Board, Row
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.statistics import FEWEST_SCENES, LEVEL
from udctoolbox.evaluation.results import UNROUNDED, column_title, format_score, label, mask_note
from udctoolbox.inference.cost import MACS_SIZE
from udctoolbox.reports.page import SIMULATED, named
from udctoolbox.reports.tables import Cell, Table

COSTS = {"parameters": ("Parameters (M)", 1e6), "macs": ("MACs (G)", 1e9), "latency_ms": ("Latency (ms)", 1)}
QUOTED_TITLE = "Published scores: quoted, not measured, and not comparable with the ranking"
_DISPLAYS = {"toled": "T-OLED", "poled": "P-OLED"}
_SQUARE = f"{MACS_SIZE}x{MACS_SIZE}"


def board_table(board: Board) -> Table:
    data = board.dataset
    facts = [data.get("path"), data.get("display"), data.get("split") and f"{data['split']} split", board.size()]
    title = f"{', '.join(str(fact) for fact in facts if fact)} ({data['fingerprint']}), protocol {board.protocol}"
    header = ["Rank", "Entry", *map(column_title, board.metrics), *(name for name, _ in COSTS.values()), "Note"]
    rows = [
        [
            Cell(str(row.rank or "-"), row.rank),
            Cell(row.name),
            *(_score(row, metric) for metric in board.metrics),
            *(_cost(row.cost, key) for key in COSTS),
            Cell("; ".join(filter(None, [f"{len(row.runs)} seeds" * (len(row.runs) > 1), remark(board, row)]))),
        ]
        for row in board.rows
    ]
    return Table(title, header, rows, _notes(board), _highest_first([board], start=2))


def _highest_first(boards: Sequence[Board], start: int) -> list[int]:
    """Among the boards' score columns, which begin at ``start``, those in which higher is better."""
    directions = (board.directions.get(metric, True) for board in boards for metric in board.metrics)
    return [column for column, higher in enumerate(directions, start) if higher]


def headings(boards: Sequence[Board]) -> list[str]:
    """A short name for each board's data, with as much more as it takes to tell the boards apart."""

    def parts(board: Board) -> list[str]:
        data = board.dataset
        name = str(data.get("name") or data.get("display") or Path(str(data.get("path") or "data")).name)
        return [_DISPLAYS.get(name, name), board.protocol, str(data.get("split") or ""), data["fingerprint"][:6]]

    names = [parts(board) for board in boards]
    texts = []
    for own in names:
        rivals, kept = [other for other in names if other[0] == own[0]], [own[0]]
        for place in range(1, len(own)):
            if any(other[place] != own[place] for other in rivals):
                rivals, kept = [other for other in rivals if other[place] == own[place]], [*kept, own[place]]
        texts.append(", ".join(filter(None, kept)))
    return texts


def across(boards: Sequence[Board]) -> dict[str, list[Row | None]]:
    """Each name's row on each board, from the best mean rank to the worst."""
    named = [{row.name: row for row in board.rows} for board in boards]
    rows = {name: [board.get(name) for board in named] for board in named for name in board}
    ranks = {name: fmean([row.rank for row in rows[name] if row and row.rank] or [math.inf]) for name in rows}
    return {name: rows[name] for name in sorted(rows, key=ranks.__getitem__)}


def costs_of(rows: Sequence[Row | None], key: str) -> str:
    """An entry's cost, or its costs if it is another model on each dataset."""
    return " / ".join(dict.fromkeys(_cost(row.cost, key).text for row in rows if row and row.cost)) or "-"


def summary_table(boards: Sequence[Board]) -> Table:
    """All the boards side by side."""
    titled = zip(boards, headings(boards), strict=True)
    header = [f"{name} {column_title(key)}" for board, name in titled for key in board.metrics]
    lines = []
    for name, rows in across(boards).items():
        lines.append([Cell(name)])
        for board, row in zip(boards, rows, strict=True):
            cells = (_score(row, key) if row else Cell("-") for key in board.metrics)
            lines[-1] += [cell._replace(detail="(unranked)" * bool(row and row.unranked)) for cell in cells]
    notes = ["Entries are in the order of their mean rank."]
    return Table("All datasets", ["Entry", *header], lines, notes, _highest_first(boards, start=1))


def _score(row: Row, metric: str) -> Cell:
    bounds = row.intervals.get(metric)
    detail = f"[{', '.join(format_score(metric, bound) for bound in bounds)}]" if bounds else ""
    spread = f" ± {format_score(metric, row.deviation[metric])}" if metric in row.deviation else ""
    return Cell(format_score(metric, row.mean.get(metric)) + spread, row.mean.get(metric), detail)


def _cost(cost: dict[str, Any] | None, key: str) -> Cell:
    if not cost:
        return Cell("-")
    value = cost[key] / COSTS[key][1]
    detail = f"at {_timed_size(cost)}" if key == "latency_ms" else ""
    return Cell(f"{value:.0f}" if value >= 100 else f"{value:.3g}", value, detail)


def remark(board: Board, row: Row) -> str:
    """Why a row has no rank, or the ranks from which it does not differ significantly."""
    if row.unranked:
        return f"unranked: {row.unranked}"
    tests = board.tests_of(row)
    if any(test.verdict == TOO_FEW for test in tests.values()):
        return TOO_FEW
    tied = [other.rank for other in board.rows if other.name in tests and tests[other.name].verdict != DIFFERENT]
    ranks = dict.fromkeys(str(rank) for rank in tied if rank != row.rank)
    texts = ["shares its rank"] * (row.rank in tied) + [f"{TIED} from rank {', '.join(ranks)}"] * bool(ranks)
    return "; ".join(texts)


def _notes(board: Board) -> list[str]:
    notes = [f"Ranked by mean {label(board.ranked_by)}.", *[SIMULATED] * bool(board.dataset.get("simulated"))]
    if board.scenes < FEWEST_SCENES:
        notes[0] += (
            f" There are too few images to say that the order is more than chance: intervals and paired tests need"
            f" {FEWEST_SCENES} scenes, and this data has {board.scenes}."
        )
    else:
        notes[0] += (
            f" Brackets are {1 - LEVEL:.0%} bootstrap intervals over {board.scenes} scenes. Unless noted, any two"
            f" ranked rows differ in a paired test (p < {LEVEL})."
        )
    if any(len(row.runs) > 1 for row in board.rows):
        notes.append("± is the standard deviation over seeds. A test of such a row counts both scenes and seeds.")
    tests = [test for test in board.comparisons if test.p is not None and INPUT_NAME not in (test.first, test.second)]
    if not all(test.counts_seeds for test in tests):
        notes.append(
            "A test between two rows of one run each compares two sets of weights, not two methods: another seed may"
            " change its verdict. To compare methods, train with --seeds, or give several runs one name."
        )
    if not board.dataset.get("paired", True):
        notes.append("These scores see no clean image, and may prefer a noisy, sharpened result to the true scene.")
    if "niqe_open" in board.metrics:
        notes.append("NIQE (open) uses our model of natural photos. For published NIQE values, use --metric NIQELive.")
    if masked := next(filter(None, (mask_note(row.images) for row in board.rows)), None):
        notes.append(masked)
    if board.protocol.endswith(UNROUNDED):
        notes.append(
            "An earlier release took these scores without rounding to 8 bits. Score again to rank with others."
        )
    if devices := sorted({row.cost["device"] for row in board.rows if row.cost}):
        notes.append(f"MACs are for {_SQUARE} pixels. {latency_note(board.rows)} Timed on {', '.join(devices)}.")
    return notes


def latency_note(rows: Sequence[Row]) -> str:
    """The frame sizes at which these rows' models were timed."""
    sizes = list(dict.fromkeys(_timed_size(row.cost) for row in rows if row.cost))
    if len(sizes) == 1:
        return f"Latency is for one {sizes[0]} frame."
    return (
        f"Latencies are for frames of different sizes ({named(sizes)}), because a model that contains a camera is"
        " timed on that camera's frame."
    )


def _timed_size(cost: dict[str, Any]) -> str:
    return f"{cost['size'][1]}x{cost['size'][0]}"


def tests_table(board: Board) -> Table:
    metric = board.ranked_by
    rows = [
        [
            Cell(test.first),
            Cell(test.second),
            Cell(format_score(metric, test.difference), test.difference),
            Cell("-" if test.p is None else f"{test.p:.4f}", test.p),
            Cell(test.verdict),
            Cell("scenes and seeds" if test.counts_seeds else "scenes"),
        ]
        for test in board.comparisons
    ]
    header = ["Entry", "Against", f"Difference in {column_title(metric)}", "p", "Verdict", "Varied over"]
    return Table("Paired tests", header, rows, [], highest_first=[2] * board.higher_is_better)


def quoted_table(quoted: Sequence[Quoted]) -> Table:
    rows = [
        [
            *map(Cell, (row.dataset, row.method, row.split)),
            Cell(f"{row.psnr:.2f}", row.psnr),
            Cell("-" if row.ssim is None else f"{row.ssim:.4f}".removesuffix("0"), row.ssim),
            Cell(row.parameters or "-", float(row.parameters.split()[0]) if row.parameters else None),
            Cell(row.source),
        ]
        for row in quoted
    ]
    header = ["Dataset", "Method", "Split", "Quoted PSNR (dB)", "Quoted SSIM", "Parameters", "Source"]
    notes = ["Quoted SSIMs are in the convention of the protocol udc2020."]
    return Table(QUOTED_TITLE, header, rows, notes, highest_first=[3, 4])
