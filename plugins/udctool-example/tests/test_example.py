import pytest

import udctoolbox
from udctoolbox.testing import check, registered


@pytest.mark.parametrize(("kind", "name"), registered("udctool-example"))
def test_contract(kind, name):
    check(kind, name)


SHORT = dict(demo=True, steps=2)
SMALL = {"demo_data": dict(pairs=1, val_pairs=1, frame_size=(64, 64)), "validations": 1}


def test_there_is_one_component_of_each_kind():
    assert len({kind for kind, _ in registered("udctool-example")}) == 7


def test_the_config_trains_and_the_zoo_model_helps(tmp_path):
    run = udctoolbox.train("example_linear", work_dir=tmp_path, overrides=SMALL, **SHORT)
    result = udctoolbox.evaluate("example-linear", run.work_dir / "demo_data", metrics=["WorstPatch"])
    assert result["mean"]["psnr"] > result["input"]["psnr"] and result["mean"]["worstpatch"] < result["mean"]["psnr"]


def test_the_adapter_distils(tmp_path):
    adapter = dict(type="AttentionTransfer", taps=[("unet.decoder.0", "filter")])
    overrides = SMALL | {"task.adapters.attention": adapter}
    run = udctoolbox.distill("distill_phone", "example-linear", work_dir=tmp_path, overrides=overrides, **SHORT)
    assert run.result["training"]["steps"] == 2


def test_the_sampler_restores(tmp_path):
    overrides = SMALL | {"model.sampler": dict(type="TwoGuesses")}
    run = udctoolbox.train("diffusion_toled", work_dir=tmp_path, overrides=overrides, **SHORT)
    assert udctoolbox.load(run.model).config()["sampler"]["type"] == "TwoGuesses"
