"""Files that a release wrote must open whole, and compute what they did then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import udctoolbox
from udctoolbox.core.migrations import RENAMED

FORMAT1 = Path(__file__).with_name("format1")
OUTPUTS, ZOO_OUTPUTS = dict(np.load(FORMAT1 / "outputs.npz")), dict(np.load(FORMAT1.with_name("zoo_outputs.npz")))


@pytest.mark.parametrize("path", sorted(FORMAT1.glob("models/*")), ids=lambda path: path.stem)
def test_a_model_file_gives_its_golden_output(path, golden):
    model = udctoolbox.load(path)
    assert (model.info.licence, model.info.training_data) == ("CC0", ["0123456789abcdef"])
    error = np.abs(golden.output(path) - OUTPUTS[path.stem])
    if model.registry.name == "generator":  # its output is rounded, and a value may fall on the other side of a step
        assert error.max() < 1.1 / 255 and (error > 0).mean() < 0.01
    else:
        assert error.max() < 1e-4


@pytest.mark.parametrize("name", RENAMED)
def test_a_network_that_had_a_published_name_opens_and_is_saved_under_its_own(name, golden):
    model = udctoolbox.load(FORMAT1 / f"models/{name}.safetensors")
    assert model.config()["type"] == RENAMED[name] and name not in RENAMED[name]
    assert_allclose(golden.output(udctoolbox.save(model, "again.safetensors")), OUTPUTS[name], atol=1e-4)


@pytest.mark.parametrize("config", ["stopped_baseline/config.py", "resunet_toled", "renamed.py"])
def test_a_stopped_run_of_such_a_network_goes_on_with_it(config, golden):
    shutil.copytree(FORMAT1 / "stopped_baseline", "stopped_baseline")
    Path("renamed.py").write_text(Path("stopped_baseline/config.py").read_text().replace("ResUNet", RENAMED["ResUNet"]))
    options = dict(data=FORMAT1 / "pairs", work_dir="stopped_baseline", resume=True, device="cpu")
    udctoolbox.train(config, overrides=dict(stop_after=6), **options)  # which rewrites the run's files
    run = udctoolbox.train(config, **options)
    assert udctoolbox.load(run.model).config()["type"] == "SubpixelResidualUNet"
    unbroken = golden.output(FORMAT1 / "stopped_baseline_unbroken.safetensors")
    assert_allclose(golden.output(run.model), unbroken, atol=1e-4)


def test_a_new_run_under_that_name_resumes_as_the_published_network(tiny_config):
    config = tiny_config | dict(model=dict(type="ResUNet", width=2, levels=3), schedule={}, steps=2)
    udctoolbox.train(config, overrides=dict(stop_after=1))
    assert udctoolbox.load(udctoolbox.train(config, resume=True).model).config()["type"] == "ResUNet"


@pytest.mark.parametrize("name", ZOO_OUTPUTS)
def test_a_zoo_model_gives_its_golden_output(name, golden):
    assert_allclose(golden.zoo_output(name), ZOO_OUTPUTS[name], atol=3e-4)


def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(golden):
    shutil.copytree(FORMAT1, ".", dirs_exist_ok=True)
    run = udctoolbox.train("stopped/config.py", data="pairs", resume=True, device="cpu")
    assert_allclose(golden.output(run.model), OUTPUTS["resumed"], atol=1e-3)
    unbroken = json.loads(Path("training_result.json").read_text())
    assert run.result["mean"]["psnr"] == pytest.approx(unbroken["mean"]["psnr"], abs=0.02)


@pytest.mark.parametrize("name", ["result.json", "training_result.json"])
def test_a_result_is_ranked_with_its_stored_scores(name):
    stored = json.loads((FORMAT1 / name).read_text())
    (board,) = udctoolbox.leaderboard({"old": FORMAT1 / name}).boards
    assert next(row.mean for row in board.rows if row.name == "old") == pytest.approx(stored["mean"])


def test_scoring_again_gives_the_stored_result():
    stored = json.loads((FORMAT1 / "result.json").read_text())
    result = udctoolbox.evaluate(FORMAT1 / "models/Wiener.safetensors", FORMAT1 / "pairs", device="cpu")
    assert result["dataset"]["fingerprint"] == stored["dataset"]["fingerprint"]
    assert result["mean"] == pytest.approx(stored["mean"], abs=1e-3)
