"""A finished leaderboard, and the files that it is written as. Names stay text in all of them."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udctoolbox.core.files import PathLike, check_output, write_text
from udctoolbox.evaluation.leaderboard.boards import Board
from udctoolbox.evaluation.leaderboard.page import Previews, page
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.tables import COSTS, Table, board_table, quoted_table, remark

FORMAT = 1
SUFFIXES = (".html", ".md", ".csv", ".json")


@dataclass
class Standings:
    """What ``leaderboard`` returns."""

    boards: list[Board]
    quoted: list[Quoted]
    previews: Previews | None = None

    def tables(self) -> list[Table]:
        return [*map(board_table, self.boards), *([quoted_table(self.quoted)] if self.quoted else [])]

    def write(self, path: PathLike) -> Path:
        """Write the format that the suffix names: .html, .md, .csv or .json. Only a leaderboard is replaced."""
        path = check_output(path, *SUFFIXES, by="leaderboard")
        formats = dict(zip(SUFFIXES, (self.html, self.markdown, self.csv, self.json), strict=True))
        write_text(path, formats[path.suffix.lower()](), by="leaderboard")
        return path

    def html(self) -> str:
        return page(self.boards, self.quoted, self.previews)

    def json(self) -> str:
        content = {"format": FORMAT, "boards": self.boards, "quoted": [row._asdict() for row in self.quoted]}
        return json.dumps(content, default=vars, indent=2, ensure_ascii=False, allow_nan=False) + "\n"

    def markdown(self) -> str:
        parts = []
        for table in self.tables():
            cells: list[Sequence[object]] = [table.header, ["---"] * len(table.header), *table.rows]
            lines = (f"| {' | '.join(_plain_markdown(str(cell)) for cell in row)} |" for row in cells)
            parts += [f"## {_plain_markdown(table.title)}", "\n".join(lines), *map(_plain_markdown, table.notes)]
        return "\n\n".join(parts) + "\n"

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
                records.append(record | {"note": remark(board, row)})
        for quoted in self.quoted:
            record = {"board": "quoted", "data": quoted.dataset, "entry": quoted.method}
            citation = f"quoted from {quoted.source}; split: {quoted.split}"
            records.append(record | {"psnr": quoted.psnr, "ssim": quoted.ssim, "note": citation})
        columns = list(dict.fromkeys(key for record in records for key in record))
        text = io.StringIO()
        lines: list[Sequence[object]] = [columns, *([record.get(key) for key in columns] for record in records)]
        csv.writer(text).writerows(map(_plain_csv, line) for line in lines)
        return text.getvalue()


def _plain_markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~$#@]|:(?=[/\w])|(?<=www)\.", r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\r\n]+", " ", text)


def _plain_csv(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value) else value
