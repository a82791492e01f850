import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.model import Camera
from udctoolbox.training.runner import Trainer
from udctoolbox.workflows.held_out import HeldOut, Outcome

QUICK = {"batch_size": 2, "simulate.pool": 2}
SMALL = ("--set", "batch_size=2", "--set", "simulate.pool=2", "--steps", 3)


@pytest.fixture
def captures():
    udctoolbox.synthesize("sgm_poled", output="pairs", count=3, size=(96, 128))
    return Path("pairs")


def test_adapt_scores_held_out_pairs_and_survives_an_interruption(udctool, captures, monkeypatch):
    (captures / "HQ/00002.png").write_bytes((captures / "HQ/00000.png").read_bytes())
    command, step = ("adapt", captures, "-o", "mine.safetensors", "--leave-one-out", *SMALL), Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda self: (signal.raise_signal(signal.SIGINT), step(self))[1])
        code, _, said = udctool(*command)
    assert code == 130 and "Pair 00002 is not used" in said and not Path("mine.safetensors").exists()
    assert "other options" in udctool(*command, "--resume", "--seed", 1).err

    code, out, said = udctool(*command, "--resume")
    assert code == 0 and "Resuming at step 1" in said and "Leave-one-out PSNR" in said and "colour fit" in out
    page = Path("mine.html").read_text()
    assert "These pairs were not used: 00002." in page and "its two images are unrelated" in page
    assert udctoolbox.evaluate("mine.safetensors", captures)["seen_in_training"] == ["00000", "00001"]
    fold = udctoolbox.evaluate("work_dirs/adapt_mine/fold_1/training", captures)
    assert fold["seen_in_training"] == ["00001"]
    assert f"{fold['images'][0]['psnr']:.2f}" in out and fold["images"][0]["psnr"] > fold["input"]["psnr"] + 2
    assert "exists" in udctool(*command).err

    shutil.copy(precious := udctoolbox.save(udctoolbox.load("sgm_toled"), "precious.safetensors"), "mine.safetensors")
    assert udctool(*command, "--resume").code == 2 and Path("mine.safetensors").read_bytes() == precious.read_bytes()
    Path("mine.safetensors").unlink()
    (captures / "LQ/00001.png").write_bytes((captures / "LQ/00000.png").read_bytes())
    assert "other pairs" in udctool(*command, "--resume").err


def test_from_eight_scenes_some_are_held_out():
    udctoolbox.synthesize("sgm_poled", output="pairs", count=8, size=(96, 96))
    with pytest.raises(InputError, match="clean half of the held-out pair"):
        udctoolbox.adapt("pairs", "mine.safetensors", steps=2, photos="pairs/HQ")
    done = udctoolbox.adapt("pairs", "mine.safetensors", steps=2, overrides=QUICK, input_space="linear")
    result = udctoolbox.evaluate(done.model, "pairs")
    unseen = {
        image["name"]: image["psnr"] for image in result["images"] if image["name"] not in result["seen_in_training"]
    }
    assert len(done.held_out) == 2 and len(unseen) == 2 + len(done.rejected)
    assert all(fold.psnr["restored"] == pytest.approx(unseen[fold.name], abs=0.3) for fold in done.held_out)


@pytest.fixture
def camera():
    made = Camera(**Camera.example)
    made.optics.core.mul_(0.5)
    return udctoolbox.save(made, "camera.safetensors")


def test_a_camera_alone_gives_a_restorer_that_is_scored_on_simulated_frames(udctool, camera):
    code, out, said = udctool("adapt", camera, "-o", "mine.safetensors", *SMALL)
    assert code == 0 and "simulated frames" in said and "simulated 1" in out
    assert udctoolbox.load("mine.safetensors").info.training_data == []


def test_a_model_that_is_worse_than_its_input_is_not_handed_over(camera):
    with pytest.raises(InputError, match="worse than its input"):
        udctoolbox.adapt(camera, "mine.safetensors", steps=3, overrides=QUICK | {"optimizer.lr": 0.2})
    assert not Path("mine.safetensors").exists() and "worse than its input" in Path("mine.html").read_text()


@pytest.mark.slow
def test_four_plane_pairs_need_no_photos(captures):
    for path in list(captures.glob("*/*.png")):
        planes = udctoolbox.io.images.read_image(path)[[1, 0, 2, 1]].permute(1, 2, 0).numpy()
        np.save(path.with_suffix(".npy"), planes)
        path.unlink()
    assert udctoolbox.load(udctoolbox.adapt(captures, "m.safetensors", steps=2, overrides=QUICK).model).channels == 4


def test_it_says_when_held_out_pairs_get_worse():
    def verdict(*restored, after_gain=25):
        scores = [
            HeldOut(str(x), dict(input=20, restored=x), dict(input=22, restored=after_gain), None) for x in restored
        ]
        return Outcome(None, ["a pair"], [], held_out=scores).verdict()

    assert [warning for _, warning in verdict(24)] == [False]
    text, warning = verdict(24, 18)[1]
    assert warning and "got worse: 18." in text and "exposure" in text
    assert "worse than its input on held-out pairs: 18.00" in verdict(18, after_gain=21)[0][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--minutes", 0), "positive"),
        (("--exclude", "7"), "Unknown pair"),
        (("--set", "step=1"), "'steps'"),
        (("--photos", "nowhere"), "no folder"),
    ],
)
def test_wrong_options_are_refused_before_any_work(udctool, pairs, options, cause):
    code, _, error = udctool("adapt", pairs, "-o", "mine.safetensors", *options)
    assert code == 2 and cause in error and not Path("work_dirs").exists()
