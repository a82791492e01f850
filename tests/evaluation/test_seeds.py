import csv
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import ttest_ind, ttest_rel

import udctoolbox
from udctoolbox.config import dump_config
from udctoolbox.evaluation.leaderboard.boards import DIFFERENT, INPUT_NAME, TIED
from udctoolbox.evaluation.leaderboard.statistics import seeded_p
from udctoolbox.evaluation.results import ScoredImage, make_result, write_result


def saved(path, gain, name="run", **facts):
    """A result that is ``gain`` dB better than the input on each of twenty images."""
    before = np.random.default_rng(0).normal(25, 3, 20)
    images = [ScoredImage(str(i), f"{i:016x}", {"psnr": x + gain}, {"psnr": x}) for i, x in enumerate(before)]
    write_result(make_result(name, "standard", {"path": "data"}, images, **facts), path)
    return path


def verdicts(board):
    return {frozenset((test.first, test.second)): (test.verdict, test.counts_seeds) for test in board.comparisons}


def p_of(first, second):
    """For scores (runs, scenes)."""
    totals = np.stack([[runs.mean(0), np.ones(runs.shape[1])] for runs in (first, second)])
    return seeded_p(totals, [list(runs.mean(1)) for runs in (first, second)])


def test_with_one_source_of_variance_the_test_is_students_or_the_paired_one():
    rng = np.random.default_rng(0)
    scenes, (a, b) = rng.normal(30, 3, (2, 12)), rng.normal(0, 1, (2, 4, 1))
    assert p_of(scenes[0] + a, scenes[0] + b) == pytest.approx(ttest_ind(a[:, 0], b[:, 0]).pvalue)
    assert p_of(scenes[0] + 0 * a, scenes[1] + 0 * b) == pytest.approx(ttest_rel(*scenes).pvalue)


@pytest.mark.parametrize("runs", [(3, 3), (3, 1), (2, 5)])
def test_seeds_of_one_method_are_seldom_called_different(runs):
    rng = np.random.default_rng(1)

    def share(gain):
        draws = ([rng.normal(0, 0.2, (k, 1)) + rng.normal(0, 0.2, (k, 30)) for k in runs] for _ in range(400))
        return np.mean([p_of(a + gain, b) < 0.05 for a, b in draws])

    assert share(0) < 0.065 and share(2) > 0.8


def test_runs_of_one_name_are_one_row_and_their_spread_counts():
    gains = {"a": (1.0, 1.4, 1.8), "b": (1.1, 1.3, 1.5), "c": (5.0, 5.1, 5.2)}
    entries = {name: [saved(f"{name}{gain}.json", gain) for gain in values] for name, values in gains.items()}
    standings = udctoolbox.leaderboard(entries | {"a": [*entries["a"], entries["a"][0]]})
    (board,) = standings.boards
    assert [row.name for row in board.rows] == ["c", "a", "b", INPUT_NAME]
    row, untouched = board.rows[1], board.rows[3].mean["psnr"]
    assert len(row.runs) == 3 and row.mean["psnr"] - untouched == pytest.approx(1.4)
    assert row.deviation["psnr"] == pytest.approx(0.4) and "± 0.400" in standings.markdown()
    assert verdicts(board)[frozenset("ab")] == (TIED, True) and verdicts(board)[frozenset("ac")] == (DIFFERENT, True)
    assert float([*csv.DictReader(standings.csv().splitlines())][1]["psnr_deviation"]) == pytest.approx(0.4)
    assert "sets of weights" not in standings.markdown()

    single = udctoolbox.leaderboard({"a": entries["a"][0], "b": entries["a"][1]})
    assert verdicts(single.boards[0])[frozenset("ab")] == (DIFFERENT, False) and "sets of weights" in single.markdown()


def test_what_is_plainly_another_method_is_no_seed(pairs):
    files = [saved("a.json", 1), saved("b.json", 2), saved("c.json", 3, self_ensemble=True)]
    rows = udctoolbox.leaderboard(files).boards[0].rows
    assert [(row.name, len(row.runs)) for row in rows[:2]] == [("run (2)", 1), ("run", 2)]
    rows = udctoolbox.leaderboard([lambda x: 1.6 * x, lambda x: 1.2 * x], pairs, lpips=False).boards[0].rows
    assert [row.name for row in rows] == ["<lambda>", "<lambda> (2)", INPUT_NAME]


def test_train_seeds_resumes_and_is_one_entry(udctool, tiny_config, make_pairs):
    model = dict(type="PhoneUNet", widths=(4, 4))
    Path("tiny.py").write_text(dump_config(tiny_config | dict(model=model, schedule={}, steps=2, validations=1)))
    command = ("train", "tiny.py", "--seeds", 2, "--seed", 4, "--val", val := make_pairs("val", 2, first=20))
    assert udctool(*command, "--data", "nowhere").code == 2 and not Path("work_dirs/tiny").exists()
    assert udctool(*command, "--set", "stop_after=1").code == 0 and not Path("work_dirs/tiny/seed-5").exists()
    done = udctool(*command, "--resume")
    results = [json.loads(Path(f"work_dirs/tiny/seed-{seed}/result.json").read_text()) for seed in (4, 5)]
    scores = [result["mean"]["psnr"] for result in results]
    assert done.code == 0 and "over 2 seeds" in done.err and scores[0] != scores[1]
    for entries, data in (("work_dirs/tiny", None), (["work_dirs/tiny/seed-4", "work_dirs/tiny/seed-5"], val)):
        (row,) = [row for row in udctoolbox.leaderboard(entries, data, lpips=False).boards[0].rows if row.deviation]
        assert row.deviation["psnr"] == pytest.approx(statistics.stdev(scores), abs=1e-3) and row.name.endswith("tiny")
    assert "several seeds" in udctool("evaluate", "work_dirs/tiny", "--data", val).err
    assert "not empty" in udctool(*command, "--work-dir", "work_dirs/tiny").err


def test_results_and_boards_are_tables_in_jupyter(pairs):
    result = udctoolbox.evaluate(pairs / "LQ", pairs)
    assert f"<td>{result['mean']['psnr']:.3f}</td>" in result._repr_html_()
    torch.save({"scores": result}, "checkpoint.pth")
    assert torch.load("checkpoint.pth", weights_only=True) == {"scores": result}
    standings = udctoolbox.leaderboard({"<i>a</i>": saved("a.json", 1)})
    for shown in (standings, standings.boards[0]):
        assert "<td>&lt;i&gt;a&lt;/i&gt;</td>" in shown._repr_html_()
