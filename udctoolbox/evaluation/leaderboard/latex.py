"""The leaderboard as a booktabs table, in ASCII, which pdflatex compiles whatever the names hold."""

import re
import unicodedata
from collections.abc import Sequence

from udctoolbox.evaluation.leaderboard.boards import Board, Row
from udctoolbox.evaluation.leaderboard.published import Quoted
from udctoolbox.evaluation.leaderboard.tables import COSTS, across, costs_of, headings, quoted_table
from udctoolbox.evaluation.results import column_title, in_decibels

# LaTeX makes \@nodocument a \relax at \begin{document}, which tells whether the file is being \input.
_OPENING = r"""% Compile this file as it is, or \input it into a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\udctoolend{}\else\def\udctoolend{\end{document}}
\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=WIDTHcm,margin=1cm]{geometry}\pagestyle{empty}
\csname @fptop\endcsname=0pt\begin{document}\fi"""
_SPECIAL = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*`'"}
_SPECIAL |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_SPECIAL |= {"\N{PLUS-MINUS SIGN}": r"$\pm$", "\N{MULTIPLICATION SIGN}": r"$\times$", "\N{DAGGER}": r"\dag{}"}
_SPECIAL |= {"\N{EN DASH}": r"\textendash{}", "\N{EM DASH}": r"\textemdash{}"}
_LETTERS = dict(zip("ßæÆøØłŁ", ("ss", "ae", "AE", "o", "O", "l", "L"), strict=True))
_SPECIAL |= {letter: f"\\{command}{{}}" for letter, command in _LETTERS.items()}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon"
_GREEK += " phi chi psi omega"
_SPECIAL |= {chr(0x3B1 + place): f"$\\{name}$" for place, name in enumerate(_GREEK.split()) if name != "-"}


def escape(text: str) -> str:
    """Text that prints as itself. A character that the standard fonts lack is written as its code point."""

    def one(char: str) -> str:
        parts = unicodedata.normalize("NFD", char)
        base, mark = parts[0], parts[1:]
        if char in _SPECIAL or " " <= char <= "~":
            return _SPECIAL.get(char, char)
        if base.isascii() and base.isalpha() and mark in _ACCENTS:
            return f"\\{_ACCENTS[mark]}{{{base}}}"
        return f"{{[U+{ord(char):04X}]}}"

    return re.sub("-(?=-)", "-{}", "".join(map(one, unicodedata.normalize("NFC", re.sub(r"\s+", " ", text)))))


def latex(boards: Sequence[Board], quoted: Sequence[Quoted]) -> str:
    """One table with a group of columns for each board, and then any published scores."""
    width = max(22, 14 + 3 * sum(len(board.metrics) for board in boards))
    parts = [_OPENING.replace("WIDTH", str(width)), _measured(boards)]
    if quoted:
        table = quoted_table(quoted)
        sources = {text: f"({number})" for number, text in enumerate(dict.fromkeys(q.source for q in quoted), 1)}
        lines = [[escape(sources.get(cell.text, cell.text)) for cell in row] for row in table.rows]
        listed = "; ".join(f"{mark} {text}" for text, mark in sources.items())
        caption = escape(" ".join([f"{table.title}.", *table.notes, f"Sources: {listed}."]))
        parts.append(_table(caption, "lllrrrl", [_line(table.header)], lines))
    return "\n".join([*parts, r"\udctoolend"]) + "\n"


def _measured(boards: Sequence[Board]) -> str:
    entries = across(boards)
    costs = [key for key in ("parameters", "macs") if any(costs_of(rows, key) != "-" for rows in entries.values())]
    groups, rules, first = [""] * (1 + len(costs)), [], 2 + len(costs)
    for board, heading in zip(boards, headings(boards), strict=True):
        groups.append(rf"\multicolumn{{{len(board.metrics)}}}{{c}}{{{escape(heading)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + len(board.metrics) - 1}}}")
        first += len(board.metrics)
    header = ["Method", *(COSTS[key][0] for key in costs)]
    header += [_title(board, metric) for board in boards for metric in board.metrics]
    lines = []
    for name, rows in entries.items():
        scores = (_score(b, row, metric) for b, row in zip(boards, rows, strict=True) for metric in b.metrics)
        lines.append([escape(name), *(re.sub("^-$", "--", costs_of(rows, key)) for key in costs), *scores])
    head = [_line(groups) + " " + " ".join(rules), _line(header)]
    return _table(_caption(boards), "l" + "c" * (len(header) - 1), head, lines)


def _caption(boards: Sequence[Board]) -> str:
    rows = [row for board in boards for row in board.rows]
    facts = (f"{h} ({b.size()}, protocol {b.protocol})" for b, h in zip(boards, headings(boards), strict=True))
    text = escape(f"Scores on {' and '.join(facts)}.") + r" The \textbf{best} and \underline{second best} are marked."
    if runs := sorted({len(row.runs) for row in rows} - {1}):
        text += rf" $\pm$ is the standard deviation over {' or '.join(map(str, runs))} seeds."
    if any(row.unranked for row in rows):
        text += r" \dag{} is unranked, for example because it was trained on these images."
    return text


def _title(board: Board, metric: str) -> str:
    arrows = {True: r"\,$\uparrow$", False: r"\,$\downarrow$", None: ""}
    return escape(column_title(metric)) + arrows[board.directions.get(metric)]


def _score(board: Board, row: Row | None, metric: str) -> str:
    """Scores that print alike are marked alike."""
    if row is None or row.mean.get(metric) is None:
        return "--"
    digits = 2 if in_decibels(metric) or metric.startswith("niqe") else 4
    text = f"{row.mean[metric]:.{digits}f}"
    if not row.unranked and metric in board.directions:
        values = {round(r.mean[metric], digits) for r in board.rows if r.rank and r.mean.get(metric) is not None}
        place = sorted(values, reverse=board.directions[metric]).index(round(row.mean[metric], digits))
        text = (rf"\textbf{{{text}}}", rf"\underline{{{text}}}", text)[min(place, 2)]
    if (deviation := row.deviation.get(metric)) is not None:
        text += rf"\,{{\scriptsize$\pm${deviation:.{digits}f}}}"
    return text + r"$^\dagger$" * bool(row.unranked)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _table(caption: str, columns: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    opening = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{caption}}}\smallskip",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    body = [r"\toprule", *head, r"\midrule", *map(_line, rows), r"\bottomrule"]
    return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table*}"])
