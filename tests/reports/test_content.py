"""What the pages say and hold, which needs no browser."""

import base64
import html
import re
import shlex
import shutil
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from typer.main import get_command

import udctoolbox
from udctoolbox.calibration.camera import Findings, Score
from udctoolbox.data.layouts import find_pairs
from udctoolbox.evaluation.leaderboard.boards import Row
from udctoolbox.evaluation.leaderboard.tables import latency_note, remark
from udctoolbox.evaluation.leaderboard.verdict import verdict
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.reports.page import SIMULATED
from udctoolbox.reports.pictures import Picture, Scene, Version, as_many_as_fit
from udctoolbox.reports.plots import new_plot, whole_ticks
from udctoolbox.tools.cli import app
from udctoolbox.workflows.calibration_report import judge

GOOD = Score(42.0, 41.0, 22.0)


def text_of(page):
    return html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", Path(page).read_text(), flags=re.DOTALL))


def pictures_in(page):
    found = re.findall(r'<img src="data:image/\w+;base64,([^"]*)"[^>]*loading', Path(page).read_text())
    return [np.asarray(Image.open(BytesIO(base64.b64decode(content)))) for content in found]


def parsed(command):
    name, *arguments = shlex.split(command)[1:]
    return name, get_command(app).commands[name].make_context(name, arguments).params


@pytest.mark.parametrize(
    ("scores", "noise_db", "tone", "cause", "command"),
    [
        ([GOOD], 45, "good", "One pair", "adapt"),
        ([GOOD, Score(46.0, 38.0, 20.0)], 48, "good", "", "adapt"),  # a lamp in a held-out block
        ([Score(26.0, 26.0, 15.0)] * 2, 27, "good", "", "adapt"),  # a noisy sensor
        ([Score(26.0, 26.0, 15.0)] * 2, 45, "bad", "a good fit reaches 30 dB", "check"),
        ([Score(31.9, 20.0, 15.0)], 40, "bad", "does not carry over", "check"),
        ([Score(33.0, 32.0, 36.0), GOOD, GOOD], 45, "doubtful", "less than with a gain alone", "calibrate"),
    ],
)
def test_a_calibration_is_judged_with_a_reason_and_a_command(scores, noise_db, tone, cause, command):
    by_name = {f"pair {index}": score for index, score in enumerate(scores)}
    judged = judge(Findings({}, fitted=list(by_name), scores=by_name), noise_db, Path("c.html"), "my pairs", [])
    name, options = parsed(judged.command)
    assert (judged.tone, name, str(options["data"])) == (tone, command, "my pairs")
    assert cause in " ".join(judged.warnings) and list(options.get("exclude") or ()) == ["pair 0"] * (
        tone == "doubtful"
    )


def test_a_demo_is_scored_at_step_0_and_names_its_own_data(udctool):
    small = ["model.width=8", "model.depths=(1,1,1,1,1)", "crop_size=16", "demo_data.frame_size=(32,32)"]
    options = [word for key in (*small, "demo_data.pairs=2") for word in ("--set", key)]
    done = udctool("train", "dwformer_toled", "--demo", "--steps", 2, "--work-dir", "run", *options)
    text, start = text_of("run/report.html"), re.search(r"Step 0: validation PSNR (\S+ dB)", done.err)[1]
    assert f"At step 0 it was {start}" in text and "2 simulated pairs" in text and "starting model" not in text
    assert "udc2020" not in text and "UDC 2020" not in text
    assert all(pair.simulated for pair in find_pairs("run/demo_data"))


@pytest.mark.parametrize("steps", [1, 3, 7, 1250, 300_000])
def test_steps_have_whole_ticks(steps):
    (axes := new_plot()).plot([0, steps], [0, 1])
    whole_ticks(axes.xaxis)
    assert all(tick == int(tick) for tick in axes.get_xticks())


def test_simulated_pairs_are_never_called_real(udctool, tiny_config, model_file, pairs, capsys):
    udctoolbox.synthesize("sgm_toled", output="made", count=2, size=(96, 96))
    udctoolbox.align("made", "aligned")
    assert [{pair.simulated for pair in find_pairs(data)} for data in ("aligned", pairs)] == [{True}, {False}]
    assert SIMULATED in udctool("evaluate", model_file, "--data", "made").out
    standings = udctoolbox.leaderboard(["made/HQ"], "made", lpips=False)
    assert "2 simulated pairs" in standings.markdown() and SIMULATED in verdict(standings.boards).warnings
    run = udctoolbox.train(tiny_config, data="made", steps=1)
    assert "Training on 1 simulated pair" in capsys.readouterr().err and SIMULATED in text_of(run.report)


def test_a_board_says_who_leads_and_whether_that_is_chance(make_pairs):
    def judged(count, *entries):
        data = make_pairs(f"data{count}", count)
        rows = {f"row {index}": data / half for index, half in enumerate(entries)}
        (board,) = udctoolbox.leaderboard(rows, data, lpips=False).boards
        return verdict([board]).headline, [remark(board, row) for row in board.rows]

    assert judged(6, "HQ") == ("row 0 is first, and significantly ahead of every other entry.", ["", ""])
    assert "too few scenes" in judged(2, "HQ")[0] and "untouched input" in judged(6, "LQ")[0]
    headline, remarks = judged(6, "HQ", "HQ")
    assert headline.startswith("row 0 and row 1 are first") and remarks == ["shares its rank"] * 2 + [""]


def test_the_latency_note_gives_the_sizes_that_were_timed():
    wide, square = (Row("", {}, [], {"size": size}) for size in ([1024, 2048], [256, 256]))
    assert latency_note([wide, wide]) == "Latency is for one 2048x1024 frame."
    assert "2048x1024 and 256x256" in latency_note([wide, square])


def test_restore_shows_the_saved_pixels_and_replaces_only_its_own_page(udctool, model_file, pairs):
    photos = Path(shutil.copytree(pairs / "LQ", "photos"))
    (photos / "4.png").write_text("no image")
    for _ in range(2):
        done = udctool("restore", model_file, photos, "-o", "out", "--report")
        assert done.code == 2 and str(Path("out/report.html")) in done.out
    files = [read_frame(f"{folder}/{index}.png").pixels for index in range(4) for folder in (photos, "out")]
    assert np.array_equal(pictures_in("out/report.html"), files)
    assert "4 images were restored" in text_of("out/report.html") and "restored: 4.png" in text_of("out/report.html")

    Path("out/report.html").write_text("mine")
    Path("out/0.png").unlink()
    assert "did not write it" in udctool("restore", model_file, photos, "-o", "out", "--report").err
    assert Path("out/report.html").read_text() == "mine" and not Path("out/0.png").exists()
    assert "--report" in udctool("restore", model_file, photos, "-o", "out.zip", "--report").err
    assert udctoolbox.restore_files(model_file, photos, "plain").report is None and not list(
        Path("plain").glob("*.html")
    )


@pytest.mark.parametrize("kind", ["12 bits", "grey and alpha", "floats"])
def test_restore_shows_other_files_as_it_shows_8_bit_rgb(identity_file, pairs, kind):
    grey = read_frame(pairs / "HQ/0.png").pixels[..., :1]
    name, frame, options = {
        "12 bits": ("a.png", Frame((grey.repeat(3, 2) * (4095 / 255)).round().astype(np.uint16)), {"bits": 12}),
        "grey and alpha": ("a.png", Frame(grey, 255 - grey), {}),
        "floats": ("a.npy", Frame((grey.repeat(3, 2) / 255).astype(np.float32)), {}),
    }[kind]
    write_frame(name, frame)
    before, after = pictures_in(udctoolbox.restore_files(identity_file, name, "out", report=True, **options).report)
    assert np.array_equal(before, grey.repeat(3, 2)) and np.array_equal(after, before)


def test_restore_shows_the_same_frame_of_a_clip_and_of_its_result(identity_file):
    av = pytest.importorskip("av")
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", width=32, height=32, pix_fmt="bgr0")
        for level in range(0, 200, 10):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8), "rgb24")))
        container.mux(stream.encode())
    page = udctoolbox.restore_files(identity_file, "clip.mkv", "out", lossless=True, fuse=False, report=True).report
    assert "clip.mkv, frame 15" in text_of(page) and np.unique(pictures_in(page)).tolist() == [140]


def test_restore_names_a_photo_from_another_camera(model_file, pairs, monkeypatch):
    monkeypatch.setattr("udctoolbox.inference.frames.camera_in", lambda _: SimpleNamespace(frame_size=(32, 48)))
    monkeypatch.setattr("udctoolbox.inference.frames.doubt", lambda *_: "it lacks the haze")
    text = text_of(udctoolbox.restore_files(model_file, pairs / "LQ/2.png", "out", report=True).report)
    assert "the model's camera: 2.png" in text and "it lacks the haze" in text and "udctool adapt" in text


def test_a_large_image_is_reduced_and_its_centre_is_kept_at_full_size():
    picture = Picture.of(torch.rand(3, 40, 4096))
    sizes = [Image.open(BytesIO(base64.b64decode(uri.partition(",")[2]))).size for uri in picture[2:]]
    assert (picture.width, picture.height) == (4096, 40) and sizes == [(2048, 20), (1024, 40)]


@pytest.mark.parametrize(("size", "count"), [(10, 24), (5_000_000, 3), (30_000_000, 1)])
def test_a_page_takes_only_as_many_images_as_fit(size, count):
    scenes = iter([Scene("", [Version("", Picture(1, 1, "x" * size, ""))] * 2)] * 100)
    assert len(as_many_as_fit(scenes)) == count and len(list(scenes)) == 100 - count
