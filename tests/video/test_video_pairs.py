import json
from pathlib import Path

import av
import numpy as np
import pytest
import torch

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.model import Camera
from udctoolbox.degradations.video import H264
from udctoolbox.evaluation.results import read_result
from udctoolbox.generators.filming import capture
from udctoolbox.io.images import to_tensor
from udctoolbox.io.video import Clip
from udctoolbox.metrics.flicker import Flicker
from udctoolbox.restorers.wiener import Wiener


@pytest.fixture
def camera():
    camera = Camera(**Camera.example).eval()
    camera.optics.exposure_jitter.fill_(0.2)
    camera.sensor.curve.fill_(1e-4)
    return camera


def test_a_clip_has_one_camera_and_fresh_noise(camera):
    first, second, other = (capture(camera, torch.full((1, 3, 37, 50), 0.5), *key) for key in [(0, 0), (0, 1), (1, 0)])
    assert abs((first - second).mean()) < 0.002 < abs((first - other).mean()) and (first - second).std() > 0.01


def test_clips_are_simulated_restored_and_scored(camera, make_clip, udctool):
    camera.optics.exposure_jitter.zero_()
    model = udctoolbox.save(Wiener(camera=camera), "model.safetensors")
    assert udctoolbox.synthesize(camera, make_clip("a.mp4", sounds=1), output="sim", count=4) == ["a"]
    degraded = Clip("sim/LQ/a.mkv")
    assert (len(degraded), degraded.size, next(iter(degraded)).encoding.curve) == (4, (37, 50), "linear")
    with av.open("sim/LQ/a.mkv") as file:
        assert len(file.streams.audio) == 1
    assert udctool("restore", model, "sim/LQ", "-o", "out", "--lossless").code == 0
    code, table, _ = udctool("evaluate", model, "--data", "sim", "--json", "result.json")
    result = read_result("result.json")
    assert code == 0 and "Flicker" in table and not result["higher_is_better"]["flicker"]
    assert 38 < result["input"]["psnr"] < 42 and len(result["images"][0]["frames"]) == 4
    for saved in ("out", "out/a.mkv"):
        assert udctoolbox.evaluate(saved, "sim")["mean"] == pytest.approx(result["mean"])


def test_a_smaller_size_names_its_window_and_crf_compresses(camera, make_clip, udctool):
    arguments = (
        "synthesize",
        udctoolbox.save(camera, "c.safetensors"),
        make_clip("a.mp4"),
        "-o",
        "sim",
        "--size",
        24,
        32,
    )
    assert "--window 8 6 32 24" in udctool(*arguments, "--crf", 30).err
    assert Clip("sim/LQ/a.mp4").storage.planes.pixel_format == "yuv420p"
    assert len(udctoolbox.evaluate(Wiener(camera=camera), "sim", window=(8, 6, 32, 24))["images"]) == 1
    assert "differ in their crf" in udctool(*arguments, "--lossless").err
    assert json.loads(Path("sim/synthesis.json").read_text())["crf"] == 30


def test_clips_that_do_not_match_are_refused(make_clip, pan):
    make_clip("data/LQ/a.mp4")
    with pytest.raises(InputError, match="no clean clips"):
        udctoolbox.evaluate(torch.nn.Identity(), "data")
    make_clip("data/HQ/a.mkv", pan(5))
    with pytest.raises(InputError, match=r"6 frames of 64x48, but .* 5 frames"):
        udctoolbox.evaluate(torch.nn.Identity(), "data")
    make_clip("data/HQ/b.mkv")
    with pytest.raises(InputError, match="only one of"):
        udctoolbox.evaluate(torch.nn.Identity(), "data")


def test_flicker_is_the_change_in_the_error_along_the_motion(pan):
    clean, flicker = [to_tensor(frame) for frame in pan(4, (96, 128))], Flicker()
    rows = [flicker([f + 0.1, f * 0.9, f + (n % 2) * 4 / 255, clean[0]], f) for n, f in enumerate(clean)]
    offset, dimmed, blinking, frozen = np.mean(rows[1:], 0)
    assert rows[0] == [None] * 4 and offset < 0.01 and dimmed < 0.2 and frozen > 3
    assert blinking == pytest.approx(4, abs=0.01)
    assert flicker([clean[0]] * 4, to_tensor(pan(1, (96, 128), seed=1)[0])) == [None] * 4


def test_h264_loses_more_at_a_higher_crf(pan):
    image = to_tensor(pan()[0])[None]
    errors = [float((H264(crf=crf)(image) - image).square().mean()) for crf in (5, 25, 45)]
    assert errors == sorted(errors) and 0 < errors[0] < 0.002 and torch.equal(H264(chance=0)(image), image)
