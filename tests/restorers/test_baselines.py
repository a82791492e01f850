import pytest
import torch

import udctoolbox
from udctoolbox.config import bundled_configs, load_config
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.baselines.pdcrn import haar
from udctoolbox.testing import check
from udctoolbox.training.settings import parse

BASELINES = [name for name, path in bundled_configs().items() if path.parent.name == "baselines"]
WIDER = dict(StudentUNet=dict(widths=(16, 16, 16, 16)))  # four ReLUs in a level may all start dead


def size(name):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in RESTORERS.build(dict(type=name)).parameters())


@pytest.mark.parametrize("name", RESTORERS.names())
def test_every_restorer_takes_odd_sizes_survives_a_file_and_learns(name):
    check("restorer", name)  # 1x1, 7x5 and 37x43, a backward pass, a save and a load
    model = RESTORERS.build(dict(RESTORERS.get(name).example, type=name) | WIDER.get(name, {})).train()
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not weights:
        return
    clean = torch.stack([dead_leaves(*(model.frame_size or (32, 32)), seed) for seed in range(2)])
    optimizer, losses = torch.optim.Adam(weights, 3e-3), []
    untouched = (0.4 * clean).square().mean().item()
    while len(losses) < 150 and not (losses and losses[-1] < min(losses[0], untouched) / 2):
        loss = (model.restore(0.6 * clean) - clean).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < min(losses[0], untouched) / 2


@pytest.mark.parametrize(
    ("name", "count"),
    [("NAFNet", 29_159_715), ("ZhouUNet", 8_932_419), ("ZhouResNet", 1_370_435 + 8 * 64 * 9)],
)
def test_known_parameter_counts(name, count):
    assert size(name) == count  # the ResNet's published count is for 4 input channels, and ours has 12


@pytest.mark.parametrize(
    ("name", "millions"),
    dict(DualResidualUNet=79.01, TwoBranchDenseUNet=2.9, TwoBranchDenseUNetLite=0.3).items(),
)
def test_networks_after_an_outline_are_near_the_published_size_and_say_so(name, millions):
    assert size(name) == pytest.approx(1e6 * millions, rel=0.07)
    assert "after an outline of" in RESTORERS.get(name).__doc__


def test_a_withdrawn_name_leads_to_the_present_one():
    with pytest.raises(udctoolbox.InputError, match="now called 'DualResidualUNet'"):
        RESTORERS.get("DRANet")
    with pytest.raises(udctoolbox.InputError, match="now called 'two_branch_dense_unet_lite_poled'"):
        load_config("ludcnet_poled")


def test_the_haar_transform_is_orthonormal_and_its_own_inverse():
    cells = torch.rand(1, 12, 4, 4)
    torch.testing.assert_close(haar(haar(cells)), cells)
    torch.testing.assert_close(haar(cells).norm(), cells.norm())


@pytest.mark.parametrize("name", BASELINES)
def test_each_config_is_for_the_model_and_display_in_its_name(name):
    settings = parse(load_config(name))
    model, _, rest = name.partition(f"_{settings.data.display}")
    assert model.replace("_", "") == settings.model["type"].lower()
    assert settings.demo_data.camera == dict(load=f"sgm_{settings.data.display}")
    assert bool(settings.simulated_share) == (rest == "_mpgnet")


def test_ecfnet_is_supervised_at_four_scales(tiny_config):
    from udctoolbox.training.task import TASKS, Batch

    config = dict(type="MultiScale", losses=dict(l1=dict(type="L1")))
    task = TASKS.build(config, model=dict(type="ECFNet", width=4, blocks=1))
    for weight in task.parameters():
        weight.data.zero_()  # every scale then returns its input
    dark = torch.zeros(1, 3, 16, 16)
    assert task.losses(Batch(dark, dark + 0.5))["l1"].item() == pytest.approx(4 * 0.5)
    with pytest.raises(udctoolbox.InputError, match="one output"):
        udctoolbox.train(tiny_config | {"task": config})
