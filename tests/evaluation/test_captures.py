"""Scoring pairs as they come: masked, turned, tagged or grey."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import udctoolbox


def rewrite(folder, change=lambda image: image, **options):
    for path in Path(folder).rglob("*.png"):
        with Image.open(path) as image:
            changed = change(image.copy())
        changed.save(path, **options)


def psnrs(result):
    return [image["psnr"] for image in result["images"]]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_pair_scores_as_the_untagged_one_and_as_its_restored_files(make_pairs, model_file, orientation):
    data = make_pairs("set", 1)
    untagged, exif = udctoolbox.evaluate(model_file, data), Image.Exif()
    exif[0x0112] = orientation
    rewrite(data, exif=exif)
    udctoolbox.restore_files(model_file, data / "LQ", "out")
    assert udctoolbox.evaluate(model_file, data)["images"] == untagged["images"]
    assert udctoolbox.evaluate("out", data)["images"] == untagged["images"]


def test_a_declared_colour_space_is_believed_unless_overridden(make_pairs, model_file):
    data = make_pairs("set", 2)
    linear, srgb = (psnrs(udctoolbox.evaluate(model_file, data, input_space=space)) for space in (None, "srgb"))
    rewrite(data, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    udctoolbox.restore_files(model_file, data / "LQ", "out")
    assert psnrs(udctoolbox.evaluate(model_file, data)) == psnrs(udctoolbox.evaluate("out", data)) == srgb != linear
    for space, expected in ((None, srgb), ("linear", linear)):
        (board,) = udctoolbox.leaderboard({"model": model_file}, data, lpips=False, input_space=space).boards
        assert [image["psnr"] for row in board.rows if row.name == "model" for image in row.images] == expected


def test_a_model_scores_on_grey_pairs_as_its_restored_files_do(make_pairs, model_file):
    rewrite(data := make_pairs("set", 1), lambda image: image.convert("L"))
    udctoolbox.restore_files(model_file, data / "LQ", "out")
    assert udctoolbox.evaluate(model_file, data)["images"] == udctoolbox.evaluate("out", data)["images"]


def test_the_cache_follows_the_depth_that_a_set_is_taken_to_have(make_pairs):
    data = make_pairs("set", 2)
    rewrite(data, lambda image: Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 16))
    for _ in range(2):
        (board,) = udctoolbox.leaderboard([data / "LQ"], data, lpips=False).boards
        assert board.rows[0].mean == udctoolbox.evaluate(data / "LQ", data)["mean"]
        for half in ("LQ", "HQ"):
            Image.fromarray(np.full((32, 48), 60000, np.uint16)).save(data / half / "bright.png")


@pytest.mark.parametrize("suffix", [".html", ".md", ".csv", ".json", None])
def test_a_command_replaces_its_own_output_and_no_other_file(udctool, pairs, suffix):
    output = Path("notes").with_suffix(suffix or ".json")
    options = ("--no-lpips", "-o", output) if suffix else ("--json", output)
    command = ("leaderboard" if suffix else "evaluate", pairs / "LQ", "--data", pairs, *options)
    output.write_text("mine")
    done = udctool(*command)
    assert done.code == 2 and str(output) in done.err and not done.out and output.read_text() == "mine"
    shutil.move(output, "kept")
    assert udctool(*command).code == udctool(*command).code == 0
    output.write_text(annotated := output.read_text() + "my remark")
    assert udctool(*command).code == 2 and output.read_text() == annotated
