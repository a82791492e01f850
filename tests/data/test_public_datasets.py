"""SYNTH, MIPI 2022, UDC-SIT and UDC-VIT, on small files in their exact layouts."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat
from skimage.metrics import peak_signal_noise_ratio

import udctoolbox
from udctoolbox.data.layouts import find_pairs
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.images import read_frame, to_pixels
from udctoolbox.training.datasets import ToneMapped, load_splits
from udctoolbox.training.settings import parse


def scene(seed, kind):
    pixels = to_pixels(dead_leaves(32, 48, seed), np.float32)
    if kind == "hdr":
        pixels[5:8, 5:8] = 400
        return pixels
    return 1023 * pixels[..., [1, 0, 2, 1]] if kind == "10bit" else (255 * pixels).round()


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, pixels)


def synth():
    for split, seeds in (("train", (0, 1, 2)), ("test", (3, 4))):
        for seed in seeds:
            save(f"d/synthetic_data/GT/{split}/{seed}.npy", clean := scene(seed, "hdr"))
            for psf in (1, 5):
                save(f"d/synthetic_data/input/ZTE_new_{psf}/{split}/{seed}.npy", clean * (0.7 + psf / 50))
    save("d/PSF/ZTE_new/ZTE_new_psf_5.npy", np.ones((8, 8, 3), np.float32))


def flat(kind, splits=("training", "validation"), degraded="input", name="{}"):
    for split, seeds in zip(splits, ((0, 1, 2), (3, 4)), strict=True):
        for seed in seeds:
            save(f"d/{split}/GT/{name.format(seed)}.npy", clean := scene(seed, kind))
            save(f"d/{split}/{degraded}/{name.format(seed)}.npy", 0.8 * clean)


def mipi():
    flat("hdr")
    save("d/test/input/9.npy", scene(9, "hdr"))


def tone_map(light):
    return light / (light + 0.25)


DATASETS = {  # how to make it, its protocol, what is scored, and a folder of inputs to score
    "synth": (synth, "synth", tone_map, "d/synthetic_data/input/ZTE_new_5/test"),
    "mipi2022": (mipi, "synth", tone_map, "d/validation/input"),
    "udc_sit": (lambda: flat("10bit"), "udc_sit", lambda x: x / 1023, "d/validation/input"),
    "udc_vit": (
        lambda: flat("8bit", ("training", "test"), "Input", "clip{}/0001"),
        "udc_vit",
        lambda x: x / 255,
        "d/test/Input",
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_the_defaults_are_right_from_training_to_scoring(name):
    make, protocol, decode, inputs = DATASETS[name]
    make()
    small = {"model.width": 8, "model.depths": (1, 1, 1, 1, 1), "crop_size": 16, "batch_size": 2, "validations": 1}
    small |= {"data.encoding": None, "precision": "fp32"}
    udctoolbox.train(f"dwformer_{name}", data="d", steps=2, work_dir="run", overrides=small)
    display = "ZTE_new_5" if name == "synth" else None
    result = udctoolbox.evaluate("run", "d", display=display)
    assert result["protocol"] == protocol and not result["seen_in_training"]

    def scored(stored):
        """These two benchmarks round both images to 8 bits."""
        return (255 * decode(stored)).round() / 255 if protocol in ("synth", "udc_sit") else decode(stored)

    files = sorted(Path(inputs).rglob("*.npy"))
    clean = [scene(seed, udctoolbox.load("run").info.encoding) for seed in (3, 4)]
    psnrs = [
        peak_signal_noise_ratio(scored(c), scored(np.load(f)), data_range=1) for c, f in zip(clean, files, strict=True)
    ]
    assert result["input"]["psnr"] == pytest.approx(np.mean(psnrs), abs=1e-3)

    written = udctoolbox.restore_files("run", inputs, "out").written
    assert [path.relative_to("out") for path in written] == [path.relative_to(inputs) for path in files]
    output, original = np.load(written[0]), np.load(files[0])
    assert output.dtype == np.float32 and np.allclose(decode(output), decode(original), atol=0.03)
    assert output.max() > 20
    assert udctoolbox.evaluate("out", "d", display=display)["mean"] == pytest.approx(result["mean"], abs=1e-4)
    assert udctoolbox.evaluate("run", "d", split="train", display=display)["seen_in_training"]
    assert not udctoolbox.check("d").findings


def test_synth_pools_its_psfs_and_counts_a_scene_once(identity_file):
    synth()
    names = ["ZTE_new_1/3", "ZTE_new_1/4", "ZTE_new_5/3", "ZTE_new_5/4"]
    assert [pair.name for pair in find_pairs("d", ["test"])] == names
    for name in names:
        save(f"out/{name}.npy", scene(0, "hdr"))
    assert udctoolbox.leaderboard(["out"], "d", lpips=False).boards[0].scenes == 2
    with pytest.raises(udctoolbox.InputError, match="ZTE_new_9"):
        find_pairs("d", ["test"], "ZTE_new_9")
    with pytest.raises(udctoolbox.InputError, match="floats from"):  # this model was not trained on HDR
        udctoolbox.evaluate(identity_file, "d")


def test_a_held_out_frame_takes_its_clip_out_of_training(tiny_config, tmp_path):
    for seed in range(4):
        for half in ("Input", "GT"):
            save(f"d/training/{half}/clip{seed // 2}/000{seed}.npy", scene(seed, "8bit"))
    splits = load_splits(parse(tiny_config | dict(data=dict(train="d"))), tmp_path / "cache")
    assert [pair.name for pair in splits.train + splits.val] == ["clip0/0000", "clip0/0001", "clip1/0002", "clip1/0003"]
    assert len(splits.train) == 2


def test_an_hdr_generator_is_tone_mapped_like_the_files_it_is_mixed_with():
    generator = udctoolbox.load("synth")
    plain, mapped = Simulation(generator, size=(32, 32)), ToneMapped(generator, size=(32, 32))
    assert np.allclose(mapped.degrade(0, mapped.scene(0)), tone_map(plain.degrade(0, plain.scene(0))), atol=1e-3)


def test_a_wrong_range_is_refused_rather_than_guessed():
    flat("8bit")  # 0 to 255, but not in UDC-VIT's clips
    with pytest.raises(udctoolbox.InputError, match="from 0 to 1"):
        udctoolbox.evaluate("d/validation/input", "d")
    for seed in (3, 4):
        save(f"out/{seed}.npy", scene(seed, "8bit") / 255)
    with pytest.raises(udctoolbox.InputError, match=r"3\.npy seems to run from 0 to 1"):
        udctoolbox.evaluate("out", "d", protocol="udc_vit")


@given(st.sampled_from(list(ENCODINGS)), st.floats(0, 1))
def test_encoding_undoes_decoding(name, share):
    encoding = ENCODINGS[name]
    stored = np.array([share * encoding.peak], np.float32)
    assert encoding.encode(encoding.decode(stored)) == pytest.approx(stored, rel=1e-3, abs=1e-6)


def test_a_zip_of_npy_files_scores_as_their_folder():
    mipi()
    with zipfile.ZipFile("mipi.zip", "w") as archive:
        for path in Path("d/validation/input").iterdir():
            archive.write(path, f"results/{path.name}")
    result = udctoolbox.evaluate("mipi.zip", "d", protocol="mipi2022")
    assert result["mean"] == result["input"] and result["protocol"] == "synth"


def test_restore_writes_the_2020_submission(udctool, model_file, pairs):
    frames = np.stack([read_frame(pairs / "LQ" / f"{index}.png").pixels for index in range(5)])
    savemat("toled_test_display.mat", {"test_display": frames})
    assert udctool("restore", model_file, "toled_test_display.mat", "-o", "entry.zip").code == 0
    with zipfile.ZipFile("entry.zip") as archive:
        results = loadmat(archive.open("results.mat"))["results"]
        keys = [line.partition(": ")[0] for line in archive.read("readme.txt").decode().splitlines()]
    assert (results.shape, results.dtype) == (frames.shape, frames.dtype)
    assert keys == ["Runtime (seconds / megapixel)", "CPU[1] / GPU[0]", "Method", "Other description"]
    assert udctoolbox.evaluate("entry.zip", pairs)["mean"] == udctoolbox.evaluate(model_file, pairs)["mean"]
    again = udctool("restore", model_file, pairs / "LQ", "-o", "entry.zip")
    assert again.code == 2 and "--overwrite" in again.err
    assert "NAME.zip" in udctool("restore", model_file, "toled_test_display.mat", "-o", "folder").err
