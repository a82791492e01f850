"""Format 2's results are tested with the leaderboard."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import udctoolbox

FORMAT2 = Path(__file__).with_name("format2")
OUTPUTS = dict(np.load(FORMAT2 / "outputs.npz"))


@pytest.mark.parametrize(("name", "tolerance"), [("camera", 1.1 / 255), ("WholeFrameGuided", 3e-4)])
def test_a_model_file_gives_its_golden_output(name, tolerance, golden):
    assert_allclose(golden.output(FORMAT2 / f"models/{name}.safetensors"), OUTPUTS[name], atol=tolerance)


def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(golden):
    shutil.copytree(FORMAT2 / "stopped", "stopped")
    run = udctoolbox.train("stopped/config.py", data=FORMAT2.with_name("format1") / "pairs", resume=True, device="cpu")
    assert_allclose(golden.output(run.model), OUTPUTS["resumed"], atol=1e-3)
