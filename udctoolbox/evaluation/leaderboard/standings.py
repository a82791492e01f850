"""A finished leaderboard, and the files that it is written as. Names stay text in all of them."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udctoolbox.core.files import PathLike, atomic_path, check_output, write_text
from udctoolbox.evaluation.leaderboard.boards import Board
from udctoolbox.evaluation.leaderboard.figure import parse_crop, strips
from udctoolbox.evaluation.leaderboard.latex import latex
from udctoolbox.evaluation.leaderboard.page import page
from udctoolbox.evaluation.leaderboard.previews import Previews
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.tables import COSTS, board_table, quoted_table, remark, summary_table
from udctoolbox.reports.comparison import comparison_figure
from udctoolbox.reports.tables import Table, markdown, notebook_html

FORMAT = 1
FIGURES = (".pdf", ".png")
SUFFIXES = (".html", ".md", ".csv", ".json", ".tex", *FIGURES)


@dataclass(repr=False)
class Standings:
    """What ``leaderboard`` returns."""

    boards: list[Board]
    quoted: list[Quoted]
    previews: list[Previews | None]
    """One for each board."""

    def __repr__(self) -> str:
        return self.markdown()

    def _repr_html_(self) -> str:
        return notebook_html(self.tables())

    def tables(self) -> list[Table]:
        tables = [*map(board_table, self.boards)]
        tables += [summary_table(self.boards)] if len(self.boards) > 1 else []
        return tables + ([quoted_table(self.quoted)] if self.quoted else [])

    def write(self, path: PathLike, *, crops: Sequence[str] = ()) -> Path:
        """Write the format that the suffix names. Only a leaderboard is replaced.

        Tables are .html, .md, .csv, .json or .tex, and the figure is .pdf or .png. For its ``crops``, see ``figure``.
        """
        path = check_output(path, *(FIGURES if crops else SUFFIXES), by="leaderboard")
        if (suffix := path.suffix.lower()) in FIGURES:
            with atomic_path(path, by="leaderboard") as partial:
                partial.write_bytes(self.figure(crops, suffix[1:]))
        else:
            formats = dict(zip(SUFFIXES, (self.html, self.markdown, self.csv, self.json, self.latex), strict=False))
            write_text(path, formats[suffix](), by="leaderboard")
        return path

    def figure(self, crops: Sequence[str] = (), kind: str = "png") -> bytes:
        """The comparison figure. A crop is ``"IMAGE"`` or ``"IMAGE:LEFT,TOP,SIZE"``; by default both are chosen."""
        wanted = [parse_crop(crop) for crop in ([crops] if isinstance(crops, str) else crops)]
        return comparison_figure(list(strips(self.boards, self.previews, wanted)), kind)

    def latex(self) -> str:
        return latex(self.boards, self.quoted)

    def html(self) -> str:
        return page(self.boards, self.quoted, self.previews)

    def json(self) -> str:
        content = {"format": FORMAT, "boards": self.boards, "quoted": [row._asdict() for row in self.quoted]}
        return json.dumps(content, default=vars, indent=2, ensure_ascii=False, allow_nan=False) + "\n"

    def markdown(self) -> str:
        return markdown(self.tables())

    def csv(self) -> str:
        """One table at full precision. ``board`` tells the rankings apart, and is ``quoted`` for published scores."""
        records: list[dict[str, Any]] = []
        metrics = list(dict.fromkeys(metric for board in self.boards for metric in board.metrics))
        for number, board in enumerate(self.boards, 1):
            data = {"data": board.dataset.get("path"), "fingerprint": board.dataset["fingerprint"]}
            for row in board.rows:
                record = {"board": number, "protocol": board.protocol, **data, "rank": row.rank, "entry": row.name}
                for metric in metrics:
                    low, high = row.intervals.get(metric) or (None, None)
                    record |= {metric: row.mean.get(metric), f"{metric}_low": low, f"{metric}_high": high}
                cost = row.cost or {}
                record |= {key: cost.get(key) for key in (*COSTS, "device")}
                record["latency_size"] = "x".join(map(str, cost.get("size", ())[::-1]))
                record |= {"note": remark(board, row), "runs": len(row.runs)}
                records.append(record | {f"{metric}_deviation": value for metric, value in row.deviation.items()})
        for quoted in self.quoted:
            record = {"board": "quoted", "data": quoted.dataset, "entry": quoted.method}
            citation = f"quoted from {quoted.source}; split: {quoted.split}"
            records.append(record | {"psnr": quoted.psnr, "ssim": quoted.ssim, "note": citation})
        columns = list(dict.fromkeys(key for record in records for key in record))
        text = io.StringIO()
        lines: list[Sequence[object]] = [columns, *([record.get(key) for key in columns] for record in records)]
        csv.writer(text).writerows(map(_plain_csv, line) for line in lines)
        return text.getvalue()


def _plain_csv(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value) else value
