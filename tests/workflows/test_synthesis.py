import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.signal import fftconvolve

import udctoolbox
from udctoolbox.generators.cascade import Cascade
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.images import read_image
from udctoolbox.training.batches import SimulatedFrames
from udctoolbox.zoo.loading import generator_from_config

SMALL = ("--size", 24, 32)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*.png")}


def test_it_is_seeded_and_continues_after_an_interruption(udctool):
    for folder, count, seed in (("whole", 4, 1), ("parts", 3, 1), ("other", 4, 2)):
        assert udctool("synthesize", "sgm_toled", "-o", folder, "--count", count, "--seed", seed, *SMALL).code == 0
    Path("parts/HQ/00002.png").unlink()
    kept = Path("parts/LQ/00000.png").stat().st_mtime_ns
    assert udctool("synthesize", "sgm_toled", "-o", "parts", "--count", 4, "--seed", 1, *SMALL).code == 0
    assert contents("parts") == contents("whole") != contents("other") and len(contents("whole")) == 8
    assert Path("parts/LQ/00000.png").stat().st_mtime_ns == kept


def test_other_pairs_are_never_mixed_in_or_overwritten(udctool, pairs):
    udctool("synthesize", "sgm_toled", "-o", "out", "--count", 1, *SMALL)
    code, _, error = udctool("synthesize", "sgm_toled", "-o", "out", "--seed", 5, *SMALL)
    assert code == 2 and "differ in their seed" in error
    code, _, error = udctool("synthesize", "sgm_toled", "-o", shutil.copytree(pairs, "real"))
    assert code == 2 and "from elsewhere" in error


@pytest.mark.parametrize(("space", "expected"), [(None, 55), ("linear", 128)])
def test_photos_are_converted_to_the_generators_space(space, expected):
    Path("photos").mkdir()
    Image.new("RGB", (41, 30), (128,) * 3).save("photos/grey.png")
    assert udctoolbox.synthesize("sgm_poled", "photos", output="out", input_space=space) == ["00000_grey"]
    assert np.array(Image.open("out/HQ/00000_grey.png")).mean() == expected
    gains = read_image("out/LQ/00000_grey.png").mean((1, 2)) * 255 / expected
    assert gains.tolist() == pytest.approx([0.51, 0.51, 0.29], abs=0.01)


def test_bad_photos_and_empty_folders(udctool, pairs):
    Path("empty").mkdir()
    code, _, error = udctool("synthesize", "sgm_toled", "empty", "-o", "out")
    assert code == 2 and "holds no" in error
    (shutil.copytree(pairs / "HQ", Path("photos")) / "1.png").write_bytes(b"cut")
    code, _, error = udctool("synthesize", "sgm_toled", "photos", "-o", "out")
    assert code == 2 and "1.png is cut short" in error and len(contents("out")) == 8


def test_the_synth_recipe_pads_convolves_and_clips(udctool):
    rng = np.random.default_rng(0)
    scene, psf = rng.random((40, 40, 3), np.float32), rng.random((9, 9, 3)) ** 8 / (8, 9, 12)
    scene[10:30, 10:30] = 900
    Path("hdr").mkdir()
    np.save("hdr/a.npy", scene)
    np.save("psf.npy", psf)
    assert udctool("synthesize", "synth", "hdr", "-o", "out", "--set", "generator.stages.blur.psf=psf.npy").code == 0
    expected = fftconvolve(scene, psf, "same", axes=(0, 1)).clip(0, 500)
    assert np.allclose(np.load("out/LQ/00000_a.npy"), expected, atol=2e-3) and expected.max() == 500


def test_haze_is_computed_before_cropping():
    haze = Cascade(stages=dict(blur=dict(type="PSFBlur", psf=np.ones((129, 129)), border="zeros")))
    simulation = Simulation(haze, size=(64, 64))
    pool = SimulatedFrames(simulation, lambda frame: frame, 1, 1)
    pool.advance(0)
    degraded = pool.crop(0, lambda height, width: (slice(0, 4), slice(0, 4))).degraded
    everywhere = simulation.scene(0).sum((1, 2)) / 129**2
    torch.testing.assert_close(degraded[0, 0].float(), everywhere, rtol=2e-3, atol=0)


def test_training_does_not_simulate_the_pairs_that_were_written():
    udctoolbox.synthesize("sgm_toled", output="out", count=1, size=(32, 32))
    trained_on = Simulation(udctoolbox.load("sgm_toled"), size=(32, 32)).scene(0)
    assert (read_image("out/HQ/00000.png") - trained_on).abs().mean() > 0.01


def test_sixteen_bits_and_an_output_among_the_photos(udctool, pairs):
    shutil.copytree(pairs / "HQ", "photos")
    assert [udctool("synthesize", "sgm_toled", "photos", "-o", "photos/out", "--bits", 16).code for _ in "12"] == [0, 0]
    assert len(read_image("photos/out/LQ/00000_0.png").unique()) > 256


def test_the_callers_generator_is_left_as_it_was():
    generator = Cascade(stages=dict(blur=dict(type="LearnedBlur", width=4, blocks=1))).train()
    before = {name: (tensor.clone(), tensor.stride()) for name, tensor in generator.state_dict().items()}
    udctoolbox.synthesize(generator, output="out", count=1, size=(16, 16))
    assert all(part.training for part in generator.modules())
    for name, tensor in generator.state_dict().items():
        assert torch.equal(tensor, before[name][0]) and tensor.stride() == before[name][1]


def test_a_folder_of_the_first_release_continues_with_the_same_generator_only(udctool):
    udctool("synthesize", "sgm_toled", "-o", "out", "--count", 1, *SMALL)
    record = json.loads(Path("out/synthesis.json").read_text()) | dict(format=1, generator="in other terms")
    Path("out/synthesis.json").write_text(json.dumps(record))
    noisier = ("--set", "generator.stages.noise.shot_gain=2e-4")
    code, _, error = udctool("synthesize", "sgm_toled", "-o", "out", "--count", 2, *noisier, *SMALL)
    assert code == 2 and "differ in their generator" in error
    assert udctool("synthesize", "sgm_toled", "-o", "out", "--count", 2, *SMALL).code == 0 and len(contents("out")) == 4


def test_a_wider_slit_gives_a_brighter_picture():
    def brightness(**overrides):
        generator = generator_from_config(
            "sgm_toled", {f"generator.stages.blur.psf.{k}": v for k, v in overrides.items()}
        )
        return generator(torch.full((1, 3, 64, 64), 0.3)).mean().item()

    assert brightness() == pytest.approx(0.3, rel=0.005)
    assert brightness(open_ratio=0.6) / brightness(open_ratio=0.1) == pytest.approx(6, rel=0.01)


def test_files_of_the_user_are_never_replaced(udctool):
    Path("out").mkdir()
    Path("out/synthesis.json").write_text('["mine"]')
    code, _, error = udctool("synthesize", "sgm_toled", "-o", "out", "--count", 1, *SMALL)
    assert code == 2 and "synthesis.json" in error and Path("out/synthesis.json").read_text() == '["mine"]'
    udctool("synthesize", "sgm_toled", "-o", "edited", "--count", 1, *SMALL)
    Path("edited/HQ/00000.png").write_text("mine")
    Path("edited/LQ/00000.png").unlink()
    assert udctool("synthesize", "sgm_toled", "-o", "edited", "--count", 1, *SMALL).code == 0
    assert Path("edited/HQ/00000.png").read_text() == "mine" and Path("edited/LQ/00000.png").exists()


@pytest.mark.parametrize("arguments", [("sgm_toled", "--input-space", "linear"), ("synth", "--bits", 16)])
def test_settings_without_an_effect_are_refused(udctool, arguments):
    code, _, error = udctool("synthesize", *arguments, "-o", "out", *SMALL)
    assert code == 2 and f"{arguments[1]} " in error and "no effect" in error and not Path("out").exists()
