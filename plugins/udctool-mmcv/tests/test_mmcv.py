import json
import random
import sys

import mmcv
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import udctoolbox
from udctoolbox import InputError
from udctoolbox.registry import DEGRADATIONS, RESTORERS
from udctoolbox.testing import check, registered


def pipeline(*transforms):
    return DEGRADATIONS.build(dict(type="MMCVTransforms", transforms=list(transforms)))


@pytest.fixture
def register(monkeypatch):
    """Registers a function of mmcv's results as the transform `Mine`."""

    def register(function):
        kind = type("Mine", (), {"__call__": staticmethod(function)})
        monkeypatch.setitem(mmcv.TRANSFORMS.module_dict, "Mine", kind)
        return dict(type="Mine")

    return register


@pytest.mark.parametrize(("kind", "name"), registered("udctool-mmcv"))
def test_contract(kind, name):
    check(kind, name)


@pytest.mark.parametrize(
    "bricks",
    [
        dict(conv_cfg=dict(type="ConvWS"), norm_cfg=dict(type="GN", num_groups=2), act_cfg=dict(type="GELU")),
        dict(conv_cfg=dict(type="ConvAWS"), norm_cfg=dict(type="IN"), act_cfg=None, widths=(8,)),
        dict(plugins=[dict(type="NonLocal2d", sub_sample=True, norm_cfg=dict(type="BN"))]),
        dict(plugins=[dict(type="GeneralizedAttention", num_heads=2)]),
    ],
)
def test_other_bricks_keep_the_contract(bricks):
    check("restorer", "MMCVUNet", **bricks)


def test_plugins_stand_on_their_levels():
    plugins = [dict(type="ContextBlock", ratio=0.5, levels=(0, 2))]
    model = RESTORERS.build(dict(type="MMCVUNet", widths=(4, 6, 8), plugins=plugins))
    assert [part.in_channels for part in model.modules() if type(part).__name__ == "ContextBlock"] == [4, 8, 4]
    with pytest.raises(InputError, match="from 0 to 1"):
        RESTORERS.build(dict(type="MMCVUNet", widths=(4, 6), plugins=plugins))
    with pytest.raises(InputError, match="ratioo"):
        RESTORERS.build(dict(type="MMCVUNet", plugins=[dict(type="ContextBlock", ratioo=0.5)]))


def test_the_config_trains(tmp_path):
    small = {"demo_data": dict(pairs=1, val_pairs=1, frame_size=(64, 64)), "validations": 1}
    run = udctoolbox.train("mmcv_unet_toled", demo=True, steps=2, work_dir=tmp_path, overrides=small)
    assert udctoolbox.load(run.model).config()["plugins"][0]["type"] == "ContextBlock"


DOTTED = dict(type="canary.Layer")


def stage(transform):
    return dict(type="Cascade", stages=dict(a=dict(type="MMCVTransforms", transforms=[transform])))


@pytest.mark.parametrize(
    "config",
    [
        *(dict(type="MMCVUNet", **{key: DOTTED}) for key in ("conv_cfg", "norm_cfg", "act_cfg")),
        dict(type="MMCVUNet", act_cfg=dict(type="canary")),
        dict(type="MMCVUNet", act_cfg=dict(type="ReLU", _scope_="canary")),
        dict(type="MMCVUNet", plugins=[DOTTED]),
        dict(type="MMCVUNet", plugins=[dict(type="NonLocal2d", conv_cfg=DOTTED)]),
        stage(DOTTED),
        stage(dict(type="RandomChoice", transforms=[[DOTTED]])),
        stage(dict(type="RandomResize", scale=[8, 8], resize_type="canary.Layer")),
        stage(dict(type="LoadImageFromFile")),
    ],
)
def test_a_model_file_imports_nothing(config, tmp_path, monkeypatch):
    (tmp_path / "canary.py").write_text("class Layer: ...")
    monkeypatch.syspath_prepend(tmp_path)
    kind = "generator" if config["type"] == "Cascade" else "restorer"
    header = dict(format=2, kind=kind, config=config, info=dict(input_range=[0, 1]))
    save_file({}, tmp_path / "model.safetensors", {"udctoolbox": json.dumps(header)})
    with pytest.raises(InputError, match=r"canary|_scope_|misalign|LoadImageFromFile"):
        udctoolbox.load(tmp_path / "model.safetensors")
    assert "canary" not in sys.modules


def test_transforms_follow_torchs_seed_and_leave_other_generators_alone(register):
    noisy = pipeline(register(lambda results: results | dict(img=results["img"] + np.random.rand() + random.random())))
    outputs = []
    for other_seed, torch_seed in enumerate((0, 0, 1)):
        np.random.seed(other_seed), random.seed(other_seed), torch.manual_seed(torch_seed)
        outputs.append(noisy(torch.zeros(2, 3, 1, 1)))
        assert np.random.rand() == np.random.RandomState(other_seed).rand()
        assert random.random() == random.Random(other_seed).random()
    assert torch.equal(outputs[0], outputs[1]) and not torch.equal(outputs[0], outputs[2])
    assert not torch.equal(*outputs[0])


def test_depth_range_and_channel_order_are_kept():
    image = 4 * torch.rand(2, 3, 5, 7)
    torch.testing.assert_close(pipeline(dict(type="RandomGrayscale", prob=0.0))(image), image)
    red = pipeline(dict(type="RandomGrayscale", prob=1.0, channel_weights=(0, 0, 1)))(image)
    torch.testing.assert_close(red, image[:, :1].expand_as(image))
    less_blue = pipeline(dict(type="Normalize", mean=(0, 0, 0), std=(2, 1, 1)))(image)
    torch.testing.assert_close(less_blue, image * torch.tensor([1, 1, 0.5])[:, None, None])


@pytest.mark.parametrize("adjustment", ["brightness", "color", "contrast", "sharpness"])
def test_adjustments_give_what_mmcv_gives_but_do_not_round(adjustment):
    pixels = np.random.default_rng(0).integers(60, 200, (9, 11, 3), np.uint8)
    image = torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1)[None] / 255
    output = 255 * DEGRADATIONS.build(dict(type="MMCVAdjust", adjustment=adjustment, factor=0.7))(image)
    expected = getattr(mmcv, f"adjust_{adjustment}")(pixels, 0.7)
    assert np.abs(output[0].flip(0).permute(1, 2, 0).numpy() - expected).max() < 1.5
    assert (output - output.round()).abs().mean() > 0.1


def test_geometric_and_rounding_transforms_are_refused(register):
    with pytest.raises(InputError, match=r"RandomFlip .* misalign"):
        pipeline(dict(type="RandomApply", transforms=dict(type="RandomFlip", prob=0.5)))
    for function, cause in (
        (mmcv.RandomFlip(prob=1.0).transform, "misalign"),
        (lambda results: results | dict(img=results["img"][1:]), "misalign"),
        (lambda results: results | dict(img=results["img"].astype("uint8")), "rounds"),
    ):
        with pytest.raises(InputError, match=cause):
            pipeline(register(function))(torch.rand(1, 3, 4, 6))


def test_without_mmcv_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("udctool_mmcv.library.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install --no-deps mmcv-lite"):
        RESTORERS.build(dict(type="MMCVUNet"))
