import signal
from pathlib import Path

import pytest

import udctoolbox
from udctoolbox.training.runner import Trainer
from udctoolbox.workflows.held_out import HeldOut, verdict

SMALL = ("--set", "model.widths=(8, 8)", "--set", "model.depths=(1, 1)", "--set", "batch_size=2", "--steps", 6)


@pytest.fixture
def captures():
    udctoolbox.synthesize("sgm_toled", output="pairs", count=3, size=(96, 128))
    return Path("pairs")


def test_adapt_scores_held_out_pairs_and_survives_an_interruption(udctool, captures, monkeypatch):
    (captures / "HQ/00002.png").write_bytes((captures / "HQ/00000.png").read_bytes())
    command, step = ("adapt", captures, "-o", "mine.safetensors", "--leave-one-out", *SMALL), Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda self: (signal.raise_signal(signal.SIGINT), step(self))[1])
        code, _, said = udctool(*command)
    assert code == 130 and "Pair 00002 is not fitted" in said and not Path("mine.safetensors").exists()
    assert "other options" in udctool(*command, "--resume", "--seed", 1).err

    code, out, said = udctool(*command, "--resume")
    assert code == 0 and "Resuming at step 1" in said and "Leave-one-out PSNR" in said and "colour fit" in out
    assert "Pair 00002 is not used" in Path("mine.html").read_text()
    assert udctoolbox.evaluate("mine.safetensors", captures)["seen_in_training"] == ["00000", "00001"]
    fold = udctoolbox.evaluate("work_dirs/adapt_mine/fold_1/training", captures)
    assert fold["seen_in_training"] == ["00001"]
    assert f"{fold['images'][0]['psnr']:.2f}" in out and fold["images"][0]["psnr"] > fold["input"]["psnr"] + 2
    assert "exists" in udctool(*command).err


def test_it_says_when_held_out_pairs_get_worse():
    def fold(name, restored):
        return HeldOut(name, dict(input=20, restored=restored), dict(input=22, restored=25), Path())

    assert [warning for _, warning in verdict([fold("a", 24)])] == [False]
    text, warning = verdict([fold("a", 24), fold("b", 18)])[1]
    assert warning and "got worse: b." in text and "exposure" in text


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--minutes", 0), "positive"), (("--exclude", "7"), "Unknown pair"), (("--set", "step=1"), "'steps'")],
)
def test_wrong_options_are_refused_before_any_work(udctool, pairs, options, cause):
    code, _, error = udctool("adapt", pairs, "-o", "mine.safetensors", *options)
    assert code == 2 and cause in error and not Path("work_dirs").exists()
