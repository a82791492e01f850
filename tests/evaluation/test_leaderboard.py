import csv
import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

import udctoolbox
from udctoolbox.evaluation.leaderboard.boards import DIFFERENT, INPUT_NAME, TIED, TOO_FEW
from udctoolbox.evaluation.leaderboard.page import _draw_rows
from udctoolbox.evaluation.results import write_result
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.reports.plots import new_plot

DAMAGED = [{"psnr": "high"}, {"ssim": float("nan")}, {"input": {}}, {"counted": []}, {"fingerprint": 1}]
NAMES = ["<script>alert(1)</script>", "=1+1", "a|b *c* $x^$"]


@pytest.fixture(scope="module")
def data(make_pairs, tmp_path_factory):
    return make_pairs(tmp_path_factory.mktemp("eight"), 8)


def outputs(data, name, noise, seed=0):
    rng = np.random.default_rng(seed)
    for path in sorted((data / "HQ").iterdir()):
        clean = read_frame(path).pixels
        noisy = clean + rng.normal(0, noise, clean.shape)
        write_frame(Path(name) / path.name, Frame(noisy.round().clip(0, 255).astype(np.uint8)))
    return name


def rank(entries, data=None, **options):
    return udctoolbox.leaderboard(entries, data, **{"lpips": False} | options)


def test_rows_are_ranked_with_intervals_costs_and_paired_tests(data, model_file):
    entries = [outputs(data, "poor", 8), outputs(data, "good", 2), outputs(data, "twin", 2, seed=2), model_file]
    (board,) = rank(entries, data).boards
    rows = {row.name: row for row in board.rows}
    assert {rows["good"].rank, rows["twin"].rank} == {1, 2} and rows["poor"].rank == 3 and rows[INPUT_NAME].rank > 3
    verdicts = {frozenset((test.first, test.second)): test.verdict for test in board.comparisons}
    assert verdicts[frozenset(("good", "twin"))] == TIED and verdicts[frozenset(("good", "poor"))] == DIFFERENT
    model, alone = rows[str(model_file)], udctoolbox.evaluate(model_file, data)
    assert model.mean == alone["mean"] and rows[INPUT_NAME].mean == alone["input"]
    assert model.intervals["psnr"][0] < model.mean["psnr"] < model.intervals["psnr"][1]
    assert model.cost["parameters"] == sum(p.numel() for p in udctoolbox.load(model_file).parameters())
    assert model.cost["macs"] > 0 and model.cost["latency_ms"] > 0 and rows["good"].cost is None


def test_five_images_are_too_few_to_say(udctool, pairs):
    done = udctool("leaderboard", outputs(pairs, "good", 2), "--data", pairs, "--no-lpips")
    assert done.code == 0 and TOO_FEW in done.out and "[" not in done.out


def test_other_protocols_or_data_are_never_ranked_together(data, pairs, model_file):
    for name, folder, protocol in (("a", data, "standard"), ("b", data, "udc2020"), ("c", pairs, "standard")):
        write_result(udctoolbox.evaluate(model_file, folder, protocol=protocol) | {"entry": name}, f"{name}.json")
    boards = rank(["c.json", "b.json", "a.json", outputs(data, "good", 2)], data).boards
    assert [{row.name for row in board.rows} - {INPUT_NAME} for board in boards] == [{"good", "a"}, {"c"}, {"b"}]


def test_a_model_is_not_ranked_on_its_training_data(udctool, data, model_file):
    model = udctoolbox.load(model_file)
    model.info.training_data = [udctoolbox.evaluate(model, data)["images"][2]["fingerprint"]]
    udctoolbox.save(model, "seen.safetensors")
    assert "2 (seen in training)" in udctool("evaluate", "seen.safetensors", "--data", data, "--json", "seen.json").out
    (board,) = rank(["seen.safetensors", "saved=seen.json"], data).boards
    assert [(row.rank, row.unranked) for row in board.rows] == [(1, None)] + [
        (None, "trained on 1 of these 8 pairs")
    ] * 2


def test_lpips_is_a_column_by_default_and_lower_ranks_higher(pairs, monkeypatch):
    from udctoolbox.metrics import perceptual

    features = perceptual.vgg16_features(pretrained=False)
    monkeypatch.setattr(perceptual, "vgg16_features", lambda **_: features)
    standings = udctoolbox.leaderboard([outputs(pairs, "exact", 0)], pairs, rank_by="lpips_vgg")
    assert standings.boards[0].rows[0].name == "exact" and "LPIPS (VGG)" in standings.markdown()


@pytest.mark.parametrize("fault", ["missing", "size"])
@pytest.mark.parametrize("kind", ["folder", "zip", "mat"])
def test_an_incomplete_submission_is_refused_by_name(udctool, data, kind, fault):
    entry, last = outputs(data, "entry", 2), Path("entry/7.png")
    frames = np.stack([read_frame(path).pixels for path in sorted(Path(entry).iterdir())])
    write_frame(last, Frame(frames[7, 1:])) if fault == "size" else last.unlink()
    if kind == "zip":
        entry = shutil.make_archive("entry", "zip", ".", "entry")
    elif kind == "mat":
        savemat("results.mat", {"results": frames[:, 1:] if fault == "size" else frames[:7]})
        with zipfile.ZipFile(entry := "entry.zip", "w") as archive:
            archive.write("results.mat")
    done = udctool("leaderboard", entry, "--data", data, "--no-lpips", "-o", "board.json")
    named = "\n  7" if fault == "missing" else "[0] is 48x31" if kind == "mat" else "7.png is 48x31"
    assert done.code == 2 and named in done.err and not done.out and not Path("board.json").exists()


@pytest.mark.parametrize(
    "damage",
    [lambda r: [], lambda r: r | {"images": r["images"][1:]}, lambda r: r | {"format": 99}, lambda r: {"format": 1}]
    + [lambda r, value=value: r | {"images": [r["images"][0] | value, *r["images"][1:]]} for value in DAMAGED]
    + [lambda r: r | {"higher_is_better": {"psnr": "yes"}}, lambda r: r | {"entry": 3}],
)
def test_a_damaged_result_is_refused(udctool, pairs, damage):
    Path("bad.json").write_text(json.dumps(damage(udctoolbox.evaluate(pairs / "LQ", pairs))))
    done = udctool("leaderboard", "bad.json")
    assert done.code == 2 and "bad.json" in done.err


def test_a_saved_result_may_have_a_byte_order_mark_and_is_never_overwritten(udctool, pairs):
    Path("saved.json").write_text(json.dumps(udctoolbox.evaluate(pairs / "LQ", pairs)), "utf-8-sig")
    assert udctool("leaderboard", "saved.json").code == 0
    assert udctool("leaderboard", "a=saved.json", "-o", "saved.json").code == 2
    assert "--data" in udctool("leaderboard", pairs / "LQ").err


def test_names_stay_text_and_quotes_stay_apart(udctool, data):
    entries = [f"{NAMES[0]}={outputs(data, 'a', 1)}", outputs(data, NAMES[1], 2), f"{NAMES[2]}={outputs(data, 'c', 3)}"]
    files = [part for suffix in ("md", "csv", "json", "html") for part in ("-o", f"board.{suffix}")]
    done = udctool("leaderboard", *entries, "--data", data, "--no-lpips", "--published", "toled", *files)
    assert all(name in done.out for name in NAMES) and done.out.index("quoted") < done.out.index("BNUDC")
    saved = json.loads(Path("board.json").read_text())
    assert [row["name"] for row in saved["boards"][0]["rows"]] == [*NAMES, INPUT_NAME] and saved["quoted"]
    rows = list(csv.DictReader(Path("board.csv").read_text().splitlines()))
    assert [row["entry"] for row in rows[:3]] == [NAMES[0], "'=1+1", NAMES[2]]
    assert {(row["board"], row["rank"]) for row in rows[4:]} == {("quoted", "")}
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse(Path("board.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(NAMES) <= {"".join(child.content for child in cell) for cell in cells}
    assert NAMES[0] not in Path("board.html").read_text()


@pytest.mark.parametrize(
    ("display", "restored", "untouched"),
    [("Toled", (38.19375, 0.956745), (29.18855, 0.84254)), ("Poled", (34.28855, 0.945945), (14.85855, 0.640955))],
)
def test_the_real_samples_have_scikit_images_values(samples, display, restored, untouched):
    (board,) = rank({"UCMNet": samples / "ucmnet-outputs" / display}, samples / "udc2020", display=display).boards
    assert [row.name for row in board.rows] == ["UCMNet", INPUT_NAME]
    for row, expected in zip(board.rows, (restored, untouched), strict=True):
        assert (row.mean["psnr"], row.mean["ssim"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_lone_cost_is_plotted_without_warnings():
    for parameters in range(1_900_000, 1_900_012):
        rows = {
            name: SimpleNamespace(name=name, mean={"psnr": mean}, intervals={"psnr": None}, cost={"parameters": cost})
            for name, mean, cost in (("A", 27.2, parameters), ("B", 24.0, 0), ("C", 13.7, 0))
        }
        _draw_rows(axes := new_plot(xscale="log"), rows, "psnr", "parameters", 1e6)
        assert axes.get_xlim() == pytest.approx((parameters / 2.5e6, parameters * 2.5e-6))
