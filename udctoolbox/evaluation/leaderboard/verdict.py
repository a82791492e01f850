"""What a leaderboard shows, in words."""

from collections.abc import Sequence

from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME, TIED, TOO_FEW, Board, Row
from udctoolbox.evaluation.leaderboard.statistics import FEWEST_SCENES
from udctoolbox.evaluation.leaderboard.tables import headings
from udctoolbox.evaluation.results import stated_score
from udctoolbox.reports.page import SIMULATED, Tone, Verdict, named


def verdict(boards: Sequence[Board]) -> Verdict:
    """Who leads, whether that is more than chance, and what would settle it."""
    titles, leaders = headings(boards), [_leaders(board) for board in boards]
    reasons = [_reason(board, title) for board, title in zip(boards, titles, strict=True)]
    simulated = [title for board, title in zip(boards, titles, strict=True) if board.dataset.get("simulated")]
    warnings = [SIMULATED if len(boards) == 1 else f"{title}: {SIMULATED}" for title in simulated]
    unranked = dict.fromkeys(f"{row.name} ({row.unranked})" for board in boards for row in board.rows if row.unranked)
    warnings += [f"These entries have no rank: {named(unranked)}."] * bool(unranked)

    everywhere = [row.name for row in leaders[0] if all(row.name in (r.name for r in rows) for rows in leaders)]
    tests = (board.tests_of(rows[0]) for board, rows in zip(boards, leaders, strict=True) if rows)
    doubts = {test.verdict for by_name in tests for test in by_name.values()}
    where = f" on all {len(boards)} boards" * (len(boards) > 1)
    tone: Tone = "neutral"
    if not everywhere:
        headline = f"No entry is first{where}."
        next_step = "Choose by the board whose data is most like your own."
    elif INPUT_NAME in everywhere:
        tone, headline = "bad", f"No ranked entry scores better than the untouched input{where}."
        next_step = "Check that the entries were made for this camera and colour space, and not trained on these pairs."
    elif TOO_FEW in doubts:
        headline = f"{_are(everywhere)} first{where}, but there are too few scenes to rule out chance."
        next_step = f"Score the entries on at least {FEWEST_SCENES} scenes, which the paired tests need."
    elif TIED in doubts:
        headline = f"{_are(everywhere)} first{where}, but not significantly ahead of every other entry."
        next_step = "Score the entries on more scenes, or choose among the leaders by their cost and their pictures."
    else:
        tone, headline = "good", f"{_are(everywhere)} first{where}, and significantly ahead of every other entry."
        next_step = "Check its worst images for artefacts. Adding -o table.tex to the command writes a paper's table."
    return Verdict(tone, headline, reasons, warnings, next_step)


def _leaders(board: Board) -> list[Row]:
    return [row for row in board.rows if row.rank == 1]


def _are(names: Sequence[str]) -> str:
    return f"{named(names)} {'is' if len(names) == 1 else 'are'}"


def _reason(board: Board, title: str) -> str:
    metric, data = board.ranked_by, f"{title} ({board.size()})"
    if not (leaders := _leaders(board)):
        return f"On {data}, no entry has a rank."
    best = leaders[0]
    text = f"On {data}, {best.name} scores {stated_score(metric, best.mean[metric])}"
    untouched = next(row for row in board.rows if row.name == INPUT_NAME)
    if best is not untouched and untouched.rank:
        text += f", and the input scores {stated_score(metric, untouched.mean[metric])}"
    rivals = [name for name, test in board.tests_of(best).items() if test.verdict == TIED]
    return f"{text}." + f" A paired test cannot tell it apart from {named(rivals)}." * bool(rivals)
