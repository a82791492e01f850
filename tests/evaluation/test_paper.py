"""What goes into a paper: the LaTeX table, the figure, and several datasets at once."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import udctoolbox
from udctoolbox import InputError
from udctoolbox.evaluation.leaderboard.figure import parse_crop, strips
from udctoolbox.evaluation.leaderboard.latex import escape
from udctoolbox.evaluation.matching import match_outputs

HARD = ["our_net & co 100%", r"[a] \input{x} $#~^<|>", '*b -- "é ß λ 中" !`']


def gain(factor):
    return lambda image: factor * image


@pytest.fixture(scope="module")
def displays(make_pairs, tmp_path_factory):
    root = tmp_path_factory.mktemp("displays")
    make_pairs(root / "Toled", 2), make_pairs(root / "Poled", 3, first=1)
    return root


@pytest.fixture
def standings(displays):
    entries = {HARD[0]: [gain(1.6), gain(1.65)], HARD[1]: {"toled": gain(1.5), "poled": gain(1.1)}}
    entries[HARD[2]] = {"poled": gain(1.3)}
    return udctoolbox.leaderboard(entries, displays, display=["toled", "poled"], lpips=False, published=["toled"])


def test_one_table_spans_the_datasets_and_marks_the_best_two(standings):
    text = standings.latex()
    assert text.isascii() and r"\multicolumn{2}{c}{T-OLED} & \multicolumn{2}{c}{P-OLED}" in text
    lines = [next(line for line in text.splitlines() if line.startswith(escape(name))) for name in HARD]
    marks = [[re.match(r"\\\w+|--|", cell)[0] for cell in line.split(" & ")[-4::2]] for line in lines]
    assert marks == [[r"\textbf"] * 2, [r"\underline", ""], ["--", r"\underline"]]
    assert [r"\pm" in line for line in lines] == [True, False, False]
    assert "| T-OLED PSNR (dB) | T-OLED SSIM | P-OLED PSNR (dB) |" in standings.markdown()
    assert standings.html().count('class="stage"') == 2


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_table_compiles_alone_and_in_a_paper(standings):
    standings.write("board.tex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{board} After.\end{document}"
    )
    for name in ("board", "paper"):
        done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name], capture_output=True)
        assert done.returncode == 0, done.stdout
        text = subprocess.run(["pdftotext", "-layout", f"{name}.pdf", "-"], capture_output=True, text=True).stdout
        assert "net & co 100%" in text and r"[a] \input{x}" in text and ("After." in text) == (name == "paper")


@given(st.text("".join(HARD) + "\n\x00\u0301{}"))
def test_no_name_can_open_a_command_of_its_own(name):
    text = re.sub(r"\\[&%$#_{}]|\$\\[a-z]+\$|\\[`'^~=.\"]", "", escape(name))
    assert text.isascii() and text.count("{") == text.count("}") and not re.search(r"[&%$#_^~\n]|\\\\", text)


def test_outputs_of_several_datasets_need_the_placeholder(udctool, displays, model_file):
    data = ("--data", f"t={displays / 'Toled'}", "--data", f"p={displays / 'Poled'}", "--no-lpips")
    shutil.copytree(displays / "Toled/HQ", "out/t"), shutil.copytree(displays / "Poled/HQ", "out/p")
    done = udctool("leaderboard", "ours=out/{data}", *data)
    assert done.code == 0 and "All datasets" in done.out and "t PSNR" in done.out
    Path("out/t").rename("out/Toled"), Path("out/p").rename("out/Poled")  # as UDC 2020 spells them
    both = ("--data", displays, "--display", "toled", "--display", "poled", "--no-lpips")
    assert "P-OLED PSNR" in udctool("leaderboard", "ours=out/{data}", *both).out
    for entries in (["ours=out/Toled"], [f"ours={model_file}"] * 2):
        assert "{data}" in udctool("leaderboard", *entries, *data).err


def test_the_crop_is_where_the_entries_differ(make_pairs):
    def smudge(image):
        image[..., 90:110, 150:170] = 1
        image[..., :12, :] = 1  # as padding might
        return image

    data = make_pairs("data", 1, size=(128, 192))
    standings = udctoolbox.leaderboard({"a": gain(1), "b": smudge}, data, lpips=False)
    (chosen,), (given,) = (strips(standings.boards, standings.previews, c) for c in ([], [parse_crop("0:150,90,20")]))
    left, top, side = chosen.square
    assert left <= 150 <= left + side - 20 and top <= 90 <= top + side - 20
    tiles = {tile.name: tile.image for tile in given.tiles}
    assert tiles.keys() == {"Input", "a", "b", "Ground truth"}
    assert (tiles["b"] == 1).all() and torch.equal(tiles["a"], tiles["Input"])
    for crop, message in (("0:180,0,20", "beyond"), ("1", "Unknown image"), ("0:1,2", "LEFT,TOP,SIZE")):
        with pytest.raises(InputError, match=message):
            standings.write("figure.png", crops=[crop])
    assert not Path("figure.png").exists()


def test_the_command_writes_figures(udctool, pairs):
    entry = (rf"$\bad$={pairs / 'HQ'}", "--data", pairs, "--no-lpips")
    assert udctool("leaderboard", *entry, "-o", "a.png", "-o", "a.pdf", "-o", "a.tex", "--crop", "3:4,4,16").code == 0
    assert Image.open("a.png").width > 1000 and b"/Type3" not in Path("a.pdf").read_bytes()
    assert "--crop is for the figure" in udctool("leaderboard", *entry, "--crop", "3").err
    assert udctool("evaluate", pairs / "HQ", "--data", pairs, "--json", "a.json").code == 0
    assert "no pictures" in udctool("leaderboard", "a.json", "-o", "b.png").err


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("0_UCMNet 1_UCMNet 10_UCMNet 7_UCMNet log", "{}_UCMNet"),
        ("out-0 out-1 out-10", "out-{}"),
        ("0_epoch_1 1_epoch_1 10_epoch_1 5_epoch_1", "{}_epoch_1"),
        ("0 1 10 0_gt 1_gt 10_gt", "{}"),
    ],
)
def test_outputs_are_matched_by_one_prefix_and_suffix(files, expected):
    names = ["0", "1", "10"]
    assert match_outputs({f: f for f in files.split()}, names, "here") == {n: expected.format(n) for n in names}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("0_out 1_out 0_gt 1_gt", "several series"),
        ("0_out 0_gt 1_gt", "several series"),
        ("0 0_gt 1_gt", "several series"),
        ("0_out 11_out", "for these pairs:\n  1"),
        ("0_a 1_b", "no output"),
    ],
)
def test_ambiguous_names_are_refused(files, message):
    with pytest.raises(InputError, match=message):
        match_outputs(dict.fromkeys(files.split()), ["0", "1"], "here")
