from copy import deepcopy

import pytest
import torch
from torch import nn

from udctoolbox.restorers.dwformer.cpu import stages
from udctoolbox.restorers.dwformer.cpu.stages import run_stage


def results(function, blocks, z, upstream, bf16=False):
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = function(blocks, z)
    return [output, *torch.autograd.grad(output, (z, *blocks.parameters()), upstream), *blocks.buffers()]


@pytest.fixture
def blocks(lively_dwformer):
    return lively_dwformer.stages[0].train()


# One crop to the lanes, several, and one to each lane; strips of two, three and five columns; several groups.
@pytest.mark.parametrize("size", [(1, 5, 64), (3, 4, 96), (4, 7, 16), (12, 9, 40), (32, 3, 3), (2, 19, 256)])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_stage_and_its_gradients_equal_the_plain_ones(blocks, monkeypatch, size, frozen):
    for norm in blocks.modules():
        norm.train(not (frozen and isinstance(norm, nn.BatchNorm2d)))
    z, upstream = torch.randn(2, size[0], 12, *size[1:]) + torch.randn(2, size[0], 12, 1, 1)
    expected = results(nn.Sequential.forward, deepcopy(blocks).double(), z.double().requires_grad_(), upstream.double())
    monkeypatch.setattr(blocks, "forward", None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("udctoolbox.restorers.dwformer.cpu.crop_layout.LEAST_SHARE", 200)
    for ours, plain in zip(results(run_stage, blocks, z.requires_grad_(), upstream), expected, strict=True):
        assert (ours - plain).double().norm() < 2e-4 * plain.double().norm() + 2e-3


def test_bf16_is_no_further_off_than_autocast(blocks):
    z, upstream = torch.randn(4, 12, 24, 32, requires_grad=True), torch.randn(4, 12, 24, 32)
    exact, plain, ours = (
        torch.cat([part.flatten() for part in results(function, deepcopy(blocks), z, upstream, bf16)])
        for function, bf16 in ((nn.Sequential.forward, False), (nn.Sequential.forward, True), (run_stage, True))
    )
    assert 0 < (ours - exact).norm() < (plain - exact).norm()


def test_sizes_that_do_not_fill_the_lanes_take_the_plain_blocks(blocks, monkeypatch):
    monkeypatch.setattr(stages, "_Stage", None)
    z = torch.randn(3, 12, 9, 21)
    assert torch.equal(run_stage(deepcopy(blocks), z), blocks(z))


def test_a_whole_model_trains_as_the_plain_one_does(lively_dwformer):
    plain, batch = deepcopy(lively_dwformer.train()), torch.rand(4, 3, 32, 64)
    lively_dwformer.speed_up_training(compiled=True)
    lively_dwformer.stages[2].forward = None
    for model in (plain, lively_dwformer):
        optimizer = torch.optim.SGD(model.parameters(), 1e-5)
        for _ in range(3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(lively_dwformer.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)
