import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage.data import astronaut

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.model import Camera
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, to_pixels, to_tensor, write_frame
from udctoolbox.metrics.blind import NIQEOpen

SIZE = (192, 288)


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    """A camera that dims by half, two of its captures, and their scenes."""
    root = tmp_path_factory.mktemp("shots")
    optics = dict(type="FittedOptics", frame_size=SIZE, radius=4, degree=0, cell=4)
    camera = Camera(stages=dict(optics=optics, noise=dict(type="FittedNoise")))
    camera.optics.core.mul_(0.5)
    udctoolbox.save(camera, root / "camera.safetensors")
    for index in range(2):
        scene = 0.9 * to_tensor(astronaut())[:, 200 * index :][:, : SIZE[0], 100 : 100 + SIZE[1]]
        write_frame(root / f"scenes/{index}.png", Frame(to_pixels(scene)))
        write_frame(root / f"captures/{index}.png", Frame(to_pixels(camera.optics.predict(scene[None])[0])))
    return root


def test_niqe_prefers_a_photo_to_its_blurred_and_noisy_copies():
    photo = to_tensor(astronaut())[None, :, :288, :384]
    images = torch.cat([photo, F.avg_pool2d(photo, 5, 1, 2), photo + 0.1 * torch.randn_like(photo), 0 * photo])
    sharp, blurred, noisy, blank = NIQEOpen()(images, images).tolist()
    assert 1.3 * sharp < min(blurred, noisy) and np.isnan(blank)


def test_the_true_scene_explains_its_capture(udctool, shots):
    options = ("--data", shots / "captures", "--camera", shots / "camera.safetensors")
    done = udctool("evaluate", shots / "scenes", *options, "--json", "true.json")
    assert done.code == 0 and "NIQE" in done.out and "PSNR" not in done.out
    (board,) = udctoolbox.leaderboard("true.json", rank_by="consistency").boards
    true, untouched = board.rows
    assert untouched.name == INPUT_NAME and true.mean["consistency"] > 50 > 25 > untouched.mean["consistency"]
    files = ("-o", "b.html", "-o", "b.tex", "-o", "b.png")
    done = udctool("leaderboard", shots / "scenes", "saved=true.json", *options, *files)
    assert done.code == 0 and "2 captures" in done.out and "Ranked by mean NIQE" in done.out
    assert "clean (reference)" not in Path("b.html").read_text()


def test_consistency_needs_no_extra(shots, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepinv", None)
    (board,) = udctoolbox.leaderboard(shots / "scenes", shots / "captures", camera=shots / "camera.safetensors").boards
    assert board.metrics == ["consistency"] and board.rows[0].mean["consistency"] > 50


def test_consistency_is_also_a_score_of_pairs_and_follows_a_turn(shots):
    for half, source in (("LQ", "captures"), ("HQ", "scenes")):
        write_frame(f"pairs/{half}/0.png", Frame(np.rot90(read_frame(shots / source / "0.png").pixels, -1)))
    options = dict(camera=shots / "camera.safetensors")
    assert udctoolbox.evaluate("pairs/HQ", "pairs", turn=90, **options)["mean"]["consistency"] > 50
    with pytest.raises(InputError, match="--turn"):
        udctoolbox.evaluate("pairs/HQ", "pairs", **options)


def test_what_needs_a_clean_image_or_a_camera_is_refused(udctool, shots, model_file):
    given = (shots / "scenes", "--data", shots / "captures")
    assert "needs clean images" in udctool("evaluate", *given, "--metric", "LPIPS").err
    assert "no calibrated camera" in udctool("evaluate", *given, "--camera", model_file).err
    assert "--camera" in udctool("leaderboard", *given, "--rank-by", "consistency").err.splitlines()[-1]


@pytest.mark.parametrize("halves", [("LQ", "target"), ("blur", "sharp")])
def test_pairs_in_an_unknown_layout_are_not_taken_for_captures(shots, halves):
    for half in halves:
        shutil.copytree(shots / "captures", f"data/{half}")
    with pytest.raises(InputError, match="holds no pairs"):
        udctoolbox.evaluate(shots / "scenes", "data")
