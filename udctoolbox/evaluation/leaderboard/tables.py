"""A board in words and cells, the same for the terminal, Markdown and HTML."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from udctoolbox.evaluation.leaderboard.boards import DIFFERENT, TIED, TOO_FEW, Board, Row
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.statistics import FEWEST_SCENES, LEVEL
from udctoolbox.evaluation.results import UNROUNDED, format_score, mask_note
from udctoolbox.inference.cost import MACS_SIZE

COSTS = {"parameters": ("Parameters (M)", 1e6), "macs": ("MACs (G)", 1e9), "latency_ms": ("Latency (ms)", 1)}
QUOTED_TITLE = "Published scores: quoted, not measured, and not comparable with the ranking"
_LABELS = {"lpips_vgg": "LPIPS (VGG)", "lpips_alex": "LPIPS (Alex)", "flare_psnr": "Flare PSNR"}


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


def label(metric: str) -> str:
    return _LABELS.get(metric, metric.upper())


def board_table(board: Board) -> Table:
    data, count = board.dataset, board.dataset["pairs"]
    facts = [data.get("path"), data.get("display"), data.get("split") and f"{data['split']} split"]
    facts += [f"{count} {'simulated ' * bool(data.get('simulated'))}pair{'s' * (count > 1)}"]
    title = f"{', '.join(str(fact) for fact in facts if fact)} ({data['fingerprint']}), protocol {board.protocol}"
    header = ["Rank", "Entry", *map(label, board.metrics), *(name for name, _ in COSTS.values()), "Note"]
    rows = [
        [
            Cell(str(row.rank or "-"), row.rank),
            Cell(row.name),
            *(_score(row, metric) for metric in board.metrics),
            *(_cost(row.cost, key) for key in COSTS),
            Cell(remark(board, row)),
        ]
        for row in board.rows
    ]
    return Table(title, header, rows, _notes(board))


def _score(row: Row, metric: str) -> Cell:
    bounds = row.intervals.get(metric)
    detail = f"[{', '.join(format_score(metric, bound) for bound in bounds)}]" if bounds else ""
    return Cell(format_score(metric, row.mean.get(metric)), row.mean.get(metric), detail)


def _cost(cost: dict[str, Any] | None, key: str) -> Cell:
    if not cost:
        return Cell("-")
    value = cost[key] / COSTS[key][1]
    other_size = key == "latency_ms" and tuple(cost["size"]) != (MACS_SIZE, MACS_SIZE)
    detail = f"at {cost['size'][1]}x{cost['size'][0]}" if other_size else ""
    return Cell(f"{value:.0f}" if value >= 100 else f"{value:.3g}", value, detail)


def remark(board: Board, row: Row) -> str:
    """Why a row has no rank, or the ranks from which it does not differ significantly."""
    if row.unranked:
        return f"unranked: {row.unranked}"
    tests = [test for test in board.comparisons if row.name in (test.first, test.second)]
    if any(test.verdict == TOO_FEW for test in tests):
        return TOO_FEW
    tied = {name for test in tests if test.verdict != DIFFERENT for name in (test.first, test.second)} - {row.name}
    ranks = dict.fromkeys(str(other.rank) for other in board.rows if other.name in tied)
    return f"{TIED} from rank {', '.join(ranks)}" if ranks else ""


def _notes(board: Board) -> list[str]:
    notes = [f"Ranked by mean {label(board.ranked_by)}."]
    if board.scenes < FEWEST_SCENES:
        notes[0] += (
            f" There are too few images to say that the order is more than chance: intervals and paired tests need"
            f" {FEWEST_SCENES} scenes, and this data has {board.scenes}."
        )
    else:
        notes[0] += (
            f" Brackets are {1 - LEVEL:.0%} bootstrap intervals over {board.scenes} scenes. Unless noted, any two"
            f" ranked rows differ in a paired permutation test (p < {LEVEL})."
        )
    if masked := next(filter(None, (mask_note(row.images) for row in board.rows)), None):
        notes.append(masked)
    if board.protocol.endswith(UNROUNDED):
        notes.append(
            "An earlier release took these scores without rounding to 8 bits. Score again to rank with others."
        )
    if devices := sorted({row.cost["device"] for row in board.rows if row.cost}):
        notes.append(f"MACs and latency are for one {MACS_SIZE}x{MACS_SIZE} image, timed on {', '.join(devices)}.")
    return notes


def tests_table(board: Board) -> Table:
    metric = board.ranked_by
    rows = [
        [
            Cell(test.first),
            Cell(test.second),
            Cell(format_score(metric, test.difference), test.difference),
            Cell("-" if test.p is None else f"{test.p:.4f}", test.p),
            Cell(test.verdict),
        ]
        for test in board.comparisons
    ]
    return Table("Paired tests", ["Entry", "Against", f"Difference in {label(metric)}", "p", "Verdict"], rows, [])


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
    header = ["Dataset", "Method", "Split", "Quoted PSNR", "Quoted SSIM", "Parameters", "Source"]
    return Table(QUOTED_TITLE, header, rows, ["Quoted SSIMs are in the convention of the protocol udc2020."])
