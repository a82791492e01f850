import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import udctoolbox
from udctoolbox import InputError
from udctoolbox.core.component import ModelInfo
from udctoolbox.generators.cascade import Cascade


def rewrite(source, **changes):
    with safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["udctoolbox"])
    save_file(load_file(source), "changed.safetensors", {"udctoolbox": json.dumps(header | changes)})
    return "changed.safetensors"


def test_a_file_stands_alone():
    np.save("psf.npy", np.random.default_rng(0).random((5, 7, 3)))
    generator = Cascade(stages=dict(z=dict(type="PSFBlur", psf="psf.npy"), a=dict(type="Clip", high=0.5)))
    generator.info = ModelInfo("srgb", (0.0, 2.0), "hdr", ["abc"], "CC0")
    udctoolbox.save(generator, "g.safetensors")
    Path("psf.npy").unlink()
    state = torch.get_rng_state()
    loaded = udctoolbox.load("g.safetensors")
    assert torch.equal(state, torch.get_rng_state())
    image = torch.rand(1, 3, 9, 9)
    assert torch.equal(loaded(image), generator(image))
    assert (loaded.info, list(loaded.stages)) == (generator.info, ["z", "a"])


def test_defaults_are_stored_so_that_changing_them_changes_no_file(model_file):
    assert udctoolbox.load(model_file).config()["mlp_ratios"] == [2, 4, 4, 2, 2]


@pytest.mark.parametrize(
    "changes",
    [
        dict(config={"type": "os.system", "command": "touch ran"}),
        dict(
            kind="generator", config={"type": "Cascade", "stages": {"a": {"type": "os.system", "command": "touch ran"}}}
        ),
    ],
)
def test_only_registered_types_are_built(model_file, changes):
    with pytest.raises(InputError, match=r"Unknown \w+ 'os\.system'"):
        udctoolbox.load(rewrite(model_file, **changes))
    assert not Path("ran").exists()


def test_foreign_files_are_named(model_file, udctool, pairs):
    save_file({"w": torch.zeros(1)}, "other.safetensors")
    torch.save({"w": torch.zeros(1)}, "pickled.pth")
    Path("cut.safetensors").write_bytes(model_file.read_bytes()[:5000])
    for name in ("other.safetensors", "pickled.pth", "cut.safetensors", pairs / "LQ/0.png"):
        code, _, error = udctool("restore", name, pairs / "LQ", "-o", "out")
        assert code == 2 and f"{name} is not a udctoolbox model file" in error and error.count("\n") == 1


def test_newer_formats_and_wrong_weights_are_refused(model_file):
    with pytest.raises(InputError, match="format 3"):
        udctoolbox.load(rewrite(model_file, format=3))
    with pytest.raises(InputError, match="do not fit"):
        udctoolbox.load(rewrite(model_file, config={"type": "DWFormer", "width": 4}))


@pytest.mark.parametrize(
    "wrong",
    [
        dict(input_space="sRGB"),
        dict(input_range=[1, 0]),
        dict(input_range=[0, "1"]),
        dict(input_range=[0, float("inf")]),
        dict(encoding=["abc"]),
        dict(training_data="abc"),
        dict(licence=None),
    ],
)
def test_info_is_checked_when_built_saved_and_read(model_file, wrong):
    ((field, value),) = wrong.items()
    setattr((model := udctoolbox.load(model_file)).info, field, value)
    changed = rewrite(model_file, info=wrong)
    for call in (lambda: ModelInfo(**wrong), lambda: udctoolbox.save(model, "m"), lambda: udctoolbox.load(changed)):
        with pytest.raises(InputError, match=field):
            call()


@pytest.mark.parametrize(
    "config",
    [
        dict(type="DWFormer", depths=[8, 8, 8_000_000, 6, 6]),
        dict(type="DWFormer", width=30_000),
        dict(type="NAFNet", width=8, depths=[1] * 100_001),
        dict(
            type="Wiener",
            camera=dict(type="Camera", stages=dict(optics=dict(type="FittedOptics", frame_size=[10**5] * 2))),
        ),
    ],
)
def test_a_model_far_larger_than_its_weights_is_never_built(model_file, config):
    with pytest.raises(InputError, match=r"changed\.safetensors.*far larger"):
        udctoolbox.load(rewrite(model_file, config=config))


def test_a_file_records_the_pairs_that_models_inside_it_have_seen(model_file):
    model = udctoolbox.load(model_file)
    model.info.training_data, model.inner = ["own"], Cascade(stages=dict(clip=dict(type="Clip")))
    model.inner.info.training_data = ["camera's"]
    assert udctoolbox.load(udctoolbox.save(model, "m.safetensors")).info.training_data == ["own", "camera's"]
    assert model.info.training_data == ["own"]


def test_halving_spares_weights_that_float16_cannot_hold(model_file):
    model = udctoolbox.load(model_file)
    model.head.bias.data[0] = 1e5
    stored = load_file(udctoolbox.save(model, "half.safetensors", half=True))
    assert stored["head.bias"][0] == 1e5 and stored["head.weight"].dtype == torch.float16


def test_importing_cannot_strip_a_model_file_of_its_info(model_file):
    with pytest.raises(InputError, match="a model file already"):
        udctoolbox.import_weights(model_file, "stripped.safetensors")
