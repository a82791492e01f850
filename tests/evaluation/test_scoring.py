import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import udctoolbox
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, to_tensor, write_frame

# Input PSNR and SSIM (standard, udc2020), then the same for UCMNet's outputs; by scikit-image in float64.
REFERENCE = {
    "Toled": {
        "0": (29.3446, 0.82056, 0.90724, 37.8016, 0.95214, 0.97881),
        "1": (29.0325, 0.86452, 0.93380, 38.5859, 0.96135, 0.98372),
    },
    "Poled": {
        "16": (17.2638, 0.68906, 0.73974, 35.1245, 0.96422, 0.98096),
        "17": (12.4533, 0.59285, 0.67490, 33.4526, 0.92767, 0.96622),
    },
}


@pytest.mark.parametrize("display", REFERENCE)
@pytest.mark.parametrize(("protocol", "column"), [("standard", 1), ("udc2020", 2)])
def test_real_captures_score_their_reference_values(samples, display, protocol, column):
    result = udctoolbox.evaluate(samples / "ucmnet-outputs" / display, samples / "udc2020" / display, protocol=protocol)
    assert [image["name"] for image in result["images"]] == list(REFERENCE[display])
    for image in result["images"]:
        values = REFERENCE[display][image["name"]]
        for scores, offset in ((image["input"], 0), (image, 3)):
            assert scores["psnr"] == pytest.approx(values[offset], abs=2e-4)
            assert scores["ssim"] == pytest.approx(values[offset + column], abs=2e-5)


@given(st.integers(11, 200), st.integers(11, 90), st.sampled_from([("standard", 1), ("udc2020", 2)]))
def test_scores_equal_scikit_images(height, width, case):
    rng = np.random.default_rng(height * width)
    clean = rng.integers(200, size=(height, width, 3), dtype=np.uint8)
    noisy = clean + rng.integers(40, size=clean.shape, dtype=np.uint8)
    scores = Scorer(case[0])(to_tensor(noisy), to_tensor(clean))
    options = dict(gaussian_weights=True, use_sample_covariance=False, channel_axis=2, data_range=case[1])
    assert scores["ssim"] == pytest.approx(structural_similarity(noisy / 255, clean / 255, **options), abs=1e-5)
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(clean, noisy), abs=1e-4)


@given(st.sampled_from(["synth", "mipi2022", "udc_sit"]), st.floats(25, 55), st.integers(0, 999))
def test_benchmarks_that_round_to_8_bits_are_scored_as_by_their_own_scorers(protocol, psnr, seed):
    rng, raw = np.random.default_rng(seed), protocol == "udc_sit"
    clean = rng.uniform(0.05, 0.99, (24, 20, 3 + raw))
    output = (clean + rng.normal(0, 10 ** (-psnr / 20), clean.shape)).clip(0, 0.999)
    levels = []
    for half, values in (("input", output), ("GT", clean)):
        stored = (1023 * values if raw else 0.25 * values / (1 - values)).astype(np.float32)
        write_frame(f"{protocol}/{half}/0.npy", Frame(stored))
        levels.append((255 * (stored / 1023 if raw else stored / (stored + 0.25))).round().astype(np.uint8))
    scores = udctoolbox.evaluate(f"{protocol}/input", protocol, protocol=protocol)["mean"]
    options = dict(gaussian_weights=True, use_sample_covariance=False, channel_axis=2)
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(*levels), abs=1e-3)
    assert scores["ssim"] == pytest.approx(structural_similarity(*levels, **options), abs=1e-5)


def test_the_mean_is_of_scores_not_of_errors(udctool):
    for name, error in (("a", 0.1), ("b", 0.01)):
        for half, value in (("HQ", 0.5), ("LQ", 0.5 + error)):
            write_frame(f"set/{half}/{name}.npy", Frame(np.full((16, 16, 3), value, np.float32)))
    assert udctool("evaluate", "set/HQ", "--data", "set", "--json", "r.json").code == 0
    result = json.loads(Path("r.json").read_text())
    assert result["input"]["psnr"] == pytest.approx(30, abs=1e-3)
    assert (result["format"], result["protocol"], result["mean"]["psnr"]) == (2, "standard", 100)


def test_a_model_its_files_and_its_submission_score_the_same(model_file, pairs):
    written = udctoolbox.restore_files(model_file, pairs / "LQ", "out").written
    savemat("results.mat", {"results": np.stack([read_frame(path).pixels for path in written])})
    with zipfile.ZipFile("submission.zip", "w") as archive:
        archive.write("results.mat")
    results = [udctoolbox.evaluate(entry, pairs) for entry in (model_file, "out", "results.mat", "submission.zip")]
    assert all(result["images"] == results[0]["images"] for result in results)
    assert results[0]["mean"] != results[0]["input"]


def test_outputs_must_be_complete_and_of_the_right_size(udctool, make_pairs):
    folder, outputs = make_pairs("set", 3), make_pairs("other", 2) / "LQ"
    code, _, error = udctool("evaluate", outputs, "--data", folder)
    assert code == 2 and error.rstrip().endswith("2")
    write_frame(outputs / "2.png", Frame(torch.zeros(20, 20, 3, dtype=torch.uint8).numpy()))
    code, _, error = udctool("evaluate", outputs, "--data", folder)
    assert code == 2 and "2.png is 20x20" in error


def test_a_model_is_not_scored_on_planes_that_it_would_take_for_alpha(model_file):
    for half in ("input", "GT"):
        write_frame(f"raw/{half}/0.npy", Frame(np.full((16, 16, 4), 0.5, np.float32)))
    with pytest.raises(udctoolbox.InputError, match=r"4 channels, but .* takes 3"):
        udctoolbox.evaluate(model_file, "raw")


def test_scoring_in_threads_changes_neither_the_model_nor_any_global_state(model_file, pairs):
    import matplotlib

    model, alone = udctoolbox.load(model_file).train(), udctoolbox.evaluate(model_file, pairs)

    def state():
        weights = [(tensor.data_ptr(), tensor.stride(), tensor.tolist()) for tensor in model.state_dict().values()]
        modes = [part.training for part in model.modules()]
        return weights, modes, torch.get_rng_state().tolist(), repr(matplotlib.rcParams)

    def score(_):
        standings = udctoolbox.leaderboard({"数字 $x^$": model}, pairs, lpips=False)
        assert "数字 $x^$" in standings.html()
        return udctoolbox.evaluate(model, pairs)["images"]

    before = state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(score, range(2))) == [alone["images"]] * 2
    assert state() == before
