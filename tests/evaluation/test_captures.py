"""Scoring pairs as they come: masked, turned, tagged or grey."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo
from skimage.color import deltaE_ciede2000, rgb2lab

import udctoolbox
from udctoolbox.evaluation.results import write_result
from udctoolbox.io.images import read_frame

RELEASED = Path(__file__).parents[1] / "released/format1"


def rewrite(folder, change=lambda image: image, **options):
    for path in Path(folder).rglob("*.png"):
        with Image.open(path) as image:
            changed = change(image.copy())
        changed.save(path, **options)


def psnrs(result):
    return [image["psnr"] for image in result["images"]]


def write_mask(data, name, columns):
    mask = np.zeros((32, 48), np.uint8)
    mask[:, :columns] = 255
    (data / "masks").mkdir(exist_ok=True)
    (data / "alignment.json").write_text(
        json.dumps({"origins": {name: ["0123456789abcdef", "scene"]}, "encoding": "unit"})
    )
    Image.fromarray(mask).save(data / f"masks/{name}.png")


def test_a_masked_pair_scores_as_its_crop_does_and_the_result_says_so(udctool, make_pairs):
    data, cropped = make_pairs("set", 2), make_pairs("cropped", 2)
    rewrite(cropped, lambda image: image.crop((0, 0, 24, 32)))
    write_result(whole := udctoolbox.evaluate(data / "LQ", data), "whole.json")
    write_mask(data, "0", 24)
    done = udctool("evaluate", data / "LQ", "--data", data, "--json", "masked.json")
    first, second = json.loads(Path("masked.json").read_text())["images"]
    assert first["input"] == pytest.approx(udctoolbox.evaluate(cropped / "LQ", cropped)["images"][0]["input"], abs=1e-5)
    assert first["counted"] == 0.5 and second == whole["images"][1] and "1 of these 2 pairs have a mask" in done.out
    standings = udctoolbox.leaderboard(["whole.json", "masked.json"])
    assert len(standings.boards) == 2 and standings.markdown().count("have a mask") == 1


def test_a_model_that_saw_a_pair_before_it_was_aligned_has_seen_it(make_pairs, model_file):
    write_mask(data := make_pairs("set", 2), "1", 40)
    model = udctoolbox.load(model_file)
    model.info.training_data = ["0123456789abcdef"]
    assert udctoolbox.evaluate(model, data)["seen_in_training"] == ["1"]


def test_a_new_mask_is_not_served_from_the_cache_and_an_empty_one_is_refused(make_pairs):
    data = make_pairs("set", 1)
    for columns in (48, 24, 12):
        write_mask(data, "0", columns)
        (board,) = udctoolbox.leaderboard([data / "LQ"], data, lpips=False).boards
        assert board.rows[0].mean == udctoolbox.evaluate(data / "LQ", data)["mean"]
    write_mask(data, "0", 0)
    with pytest.raises(udctoolbox.InputError, match=r"0\.png leaves no pixel"):
        udctoolbox.evaluate(data / "LQ", data)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_pair_scores_as_the_untagged_one_and_as_its_restored_files(make_pairs, model_file, orientation):
    data = make_pairs("set", 1)
    untagged, exif = udctoolbox.evaluate(model_file, data), Image.Exif()
    exif[0x0112] = orientation
    rewrite(data, exif=exif)
    udctoolbox.restore_files(model_file, data / "LQ", "out")
    assert udctoolbox.evaluate(model_file, data)["images"] == untagged["images"]
    assert udctoolbox.evaluate("out", data)["images"] == untagged["images"]


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda image: image.reduce(2), ()),
        (lambda image: image.transpose(Image.Transpose.TRANSPOSE), ("--turn", 270, "--mirror")),
        (lambda image: image.crop((4, 2, 24, 30)), ("--window", 4, 2, 20, 28)),
    ],
)
def test_a_cameras_model_scores_other_views_as_restore_treats_them(udctool, change, options):
    model = RELEASED / "models/Wiener.safetensors"
    rewrite(data := shutil.copytree(RELEASED / "pairs", "set"), change)
    assert udctool("restore", model, "set/LQ", "-o", "out", *options).code == 0
    done = udctool("evaluate", model, "--data", data, "--json", "model.json", *options)
    assert done.err.count("binned or scaled") == (not options)
    assert psnrs(json.loads(Path("model.json").read_text())) == psnrs(udctoolbox.evaluate("out", data))


def test_a_cameras_model_scores_jpegs_as_restore_treats_them():
    model, data = RELEASED / "models/Wiener.safetensors", shutil.copytree(RELEASED / "pairs", Path("set"))
    for path in list(data.glob("LQ/*")):
        with Image.open(path) as image:
            image.save(path.with_suffix(".jpg"), quality=80)
        path.unlink()
    udctoolbox.restore_files(model, data / "LQ", "out")
    assert psnrs(udctoolbox.evaluate(model, data)) == psnrs(udctoolbox.evaluate("out", data))


def test_a_declared_colour_space_is_believed_unless_overridden(make_pairs, model_file):
    data = make_pairs("set", 2)
    linear, srgb = (psnrs(udctoolbox.evaluate(model_file, data, input_space=space)) for space in (None, "srgb"))
    rewrite(data, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    udctoolbox.restore_files(model_file, data / "LQ", "out")
    assert psnrs(udctoolbox.evaluate(model_file, data)) == psnrs(udctoolbox.evaluate("out", data)) == srgb != linear
    for space, expected in ((None, srgb), ("linear", linear)):
        (board,) = udctoolbox.leaderboard({"model": model_file}, data, lpips=False, input_space=space).boards
        assert [image["psnr"] for row in board.rows if row.name == "model" for image in row.images] == expected


def test_colour_differences_of_files_that_declare_linear_values_are_those_of_their_colours(make_pairs):
    data, gamma = make_pairs("set", 1), PngInfo()
    gamma.add(b"gAMA", (100_000).to_bytes(4))
    rewrite(data, pnginfo=gamma)
    light = (read_frame(data / half / "0.png").pixels / 255 for half in ("LQ", "HQ"))
    srgb = (np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055) for x in light)
    scores = udctoolbox.evaluate(data / "LQ", data, metrics=["CIEDE2000"])["mean"]
    assert scores["ciede2000"] == pytest.approx(deltaE_ciede2000(*map(rgb2lab, srgb)).mean(), rel=1e-4)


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
