"""A leaderboard's cache never gives a score that ``evaluate`` would not."""

import shutil
import sys
import types
from pathlib import Path

import pytest

import udctoolbox
from udctoolbox.evaluation import entries, scoring, stamps
from udctoolbox.evaluation.leaderboard import ranking
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.metrics import fidelity
from udctoolbox.registry import METRICS, RESTORERS
from udctoolbox.zoo.index import cards

NOTEBOOK = """
from udctoolbox.metrics.base import Metric
from udctoolbox.restorers.base import Restorer
GAIN = 1.0
def helper(x): return x * 1.0
class Base(Restorer):
    def scaled(self, x): return x * 1.00
class Mine(Base):
    def forward(self, x): return helper(self.scaled(x)) * GAIN * 1.000
class Gap(Metric):
    def forward(self, a, b): return (helper(a) - b).abs().mean((1, 2, 3))
"""
EDITS = {"class": "* 1.000\n", "base class": "* 1.00\n", "helper": "* 1.0\n", "global": "= 1.0\n"}


@pytest.fixture(autouse=True)
def unedited(monkeypatch):
    """The checkout may be newer than the tests' process by less than the clock's resolution."""
    monkeypatch.setattr(scoring, "package_was_edited", lambda: False)


@pytest.fixture
def work(monkeypatch):
    """Counts the frames that are restored, the outputs that are scored and the models that are timed."""
    counts, many, restore, measure = {}, Scorer.many, entries.restore_image, ranking.measure

    def counted(name, function, amount=lambda *arguments: 1):
        def call(*arguments):
            if done := amount(*arguments):
                counts[name] = counts.get(name, 0) + done
            return function(*arguments)

        return call

    monkeypatch.setattr(Scorer, "many", counted("scored", many, lambda _, images, r, keys, *rest: keys and len(images)))
    monkeypatch.setattr(entries, "restore_image", counted("restored", restore))
    monkeypatch.setattr(ranking, "measure", counted("timed", measure))
    return counts


def mean(entry, data, **options):
    (board,) = udctoolbox.leaderboard({"entry": entry}, data, lpips=False, **options).boards
    return next(row.mean for row in board.rows if row.name == "entry")


def run_cell(monkeypatch, text):
    monkeypatch.setitem(sys.modules, "notebook", cell := types.ModuleType("notebook"))
    exec(text, vars(cell))
    return cell


def test_only_what_changed_is_done_again(pairs, model_file, work):
    listed = [shutil.copytree(pairs / "HQ", "good"), model_file]
    first = udctoolbox.leaderboard(listed, pairs, lpips=False)
    first.html()
    assert work == {"scored": 15, "restored": 5, "timed": 1}
    work.clear()
    again = udctoolbox.leaderboard(listed, pairs, lpips=False)
    assert (again.json(), again.html()) == (first.json(), first.html()) and not work
    shutil.copy2(pairs / "LQ/3.png", "good/3.png")
    assert mean("good", pairs)["psnr"] < 100 and work == {"scored": 1}
    mean("good", pairs, cache=False)
    assert work == {"scored": 1 + 10}


def test_a_model_in_memory_is_run_again_but_the_same_outputs_are_not_scored_again(pairs, model_file, work):
    model = udctoolbox.load(model_file)
    before = mean(model, pairs)
    work.clear()
    assert mean(model, pairs) == before and work == {"restored": 5, "timed": 1}
    model.forward = lambda prepared: prepared * 0.5
    model.for_inference = lambda *arguments, **options: model.forward
    assert mean(model, pairs) == udctoolbox.evaluate(model, pairs)["mean"] != before


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_a_users_model_is_seen(pairs, monkeypatch, register, edit, saved):
    scores = []
    for text in (NOTEBOOK, NOTEBOOK.replace(EDITS[edit], EDITS[edit].replace("1", "0.5+0"))):
        model = register(run_cell(monkeypatch, text).Mine)()
        if saved and not Path("mine.safetensors").exists():
            udctoolbox.save(model, "mine.safetensors")
        scores.append(mean("mine.safetensors" if saved else model, pairs))
        assert scores[-1] == udctoolbox.evaluate(model, pairs)["mean"]
    assert scores[0] != scores[1]


def test_an_edit_to_a_metrics_helper_is_seen(pairs, monkeypatch, register):
    cell = run_cell(monkeypatch, NOTEBOOK)
    register(cell.Gap)
    assert mean(pairs / "HQ", pairs, metrics=["Gap"])["gap"] == 0
    cell.helper = lambda image: image + 0.25
    assert mean(pairs / "HQ", pairs, metrics=["Gap"])["gap"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (lambda: RESTORERS.get("DWFormer"), "prepare", lambda self, frame: frame * 0.5),
        (lambda: RESTORERS.get("DWFormer").__base__, "prepare", lambda self, frame: frame * 0.5),
        (lambda: METRICS.get("SSIM"), "_map", lambda self, x, y: x),
        (lambda: fidelity, "_blur", lambda maps: maps),
        (lambda: fidelity, "_RADIUS", 4),
    ],
)
def test_a_patch_to_the_packages_own_code_is_seen(pairs, model_file, monkeypatch, owner, name, value):
    before = mean(model_file, pairs)
    monkeypatch.setattr(owner(), name, value)
    assert mean(model_file, pairs) == udctoolbox.evaluate(model_file, pairs)["mean"] != before


def test_a_source_file_that_is_newer_than_the_process_is_noticed(monkeypatch):
    for started, edited in ((0, True), (float("inf"), False)):
        monkeypatch.setattr("psutil.Process.create_time", lambda self, started=started: started)
        assert stamps.package_was_edited() == edited


def test_the_built_in_metrics_and_the_zoos_models_can_be_cached():
    assert all(stamps.code_stamp([METRICS.get(name)]) for name in ("PSNR", "SSIM", "LPIPS", "CIEDE2000", "Flare"))
    assert all(stamps.model_stamp(udctoolbox.load(name)) for name in cards() if name.endswith("toled"))
