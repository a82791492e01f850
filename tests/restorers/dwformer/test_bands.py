import sys

import numpy as np
import pytest
import torch

import udctoolbox
from udctoolbox.inference.runtime import Runtime
from udctoolbox.restorers.dwformer.cpu import bands, choice, crop_layout, stages
from udctoolbox.restorers.dwformer.cpu.bands import BandedDWFormer
from udctoolbox.restorers.dwformer.cpu.parts import aligned
from udctoolbox.restorers.dwformer.depthwise import MirroredDepthwise
from udctoolbox.restorers.dwformer.model import DWFormer


def poisoned(*shape, make=np.zeros):
    """Memory that is not cleared holds NaN, which would show if it were read."""
    return aligned(*shape) + (0 if make is np.zeros else np.nan)


def assert_same(model, frame):
    expected = model(frame)
    torch.testing.assert_close(BandedDWFormer(model, bf16=False)(frame), expected, atol=1e-4, rtol=1e-5)
    assert (BandedDWFormer(model, bf16=True)(frame) - expected).norm() < 0.02 * (expected - frame).norm()


# Widths that end in the first strips, one or two columns before a strip's end, with the last strip, and just after it.
# At a quarter of the height, the last band has from one to five rows.
@pytest.mark.parametrize("size", [(12, 12), (28, 20), (68, 124), (32, 128), (40, 132), (12, 380), (20, 644)])
@torch.no_grad()
def test_bands_equal_the_whole_frame(lively_dwformer, monkeypatch, size):
    monkeypatch.setattr(bands, "BAND_ROWS", 6)
    monkeypatch.setattr(bands, "aligned", poisoned)
    frame = torch.rand(1, 3, *size)
    frame[:, :, size[0] // 2 :] *= 0.05  # bands or strips that used their own statistics would disagree
    frame[..., size[1] // 2 :] *= 0.3
    assert_same(lively_dwformer, frame)


@pytest.mark.parametrize(("channels", "width"), [(1, 5), (4, 16), (14, 8)])
@torch.no_grad()
def test_any_number_of_channels(enliven, channels, width):
    model = enliven(DWFormer(channels=channels, width=width, depths=(1, 1, 1, 1, 1), mlp_ratios=(1, 3, 2, 2, 1)))
    assert_same(model, torch.rand(1, channels, 20, 44))


@torch.no_grad()
def test_a_softmax_that_one_pixel_wins(lively_dwformer):
    lively_dwformer.stages[0][0].attention.score.weight *= 300
    frame = torch.rand(1, 3, 72, 140)
    torch.testing.assert_close(BandedDWFormer(lively_dwformer, False)(frame), lively_dwformer(frame), atol=2e-3, rtol=0)


def test_rounding_a_kernel_keeps_its_sum_to_within_one_tap():
    weight = torch.rand(200, 1, 5, 5) / 2 + 0.4
    rounded = bands._rounded(weight)
    assert torch.equal(rounded, rounded.bfloat16().float())
    assert (rounded - weight).abs().max() <= 2**-8 and (rounded - weight).sum((2, 3)).abs().max() <= 2**-9 + 1e-6


@pytest.mark.parametrize("bf16", [False, True])
@torch.no_grad()
def test_threads_do_not_change_the_result_and_nan_is_not_hidden(lively_dwformer, monkeypatch, bf16):
    frame, network, results = torch.rand(1, 3, 260, 60), BandedDWFormer(lively_dwformer, bf16), []
    for count in (1, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        results.append(network(frame))
    assert torch.equal(*results)
    lively_dwformer.stages[2][0].mlp[0].bias[0] = torch.nan
    assert BandedDWFormer(lively_dwformer, bf16)(frame).isnan().all()


@pytest.mark.parametrize("shape", [(2, 3, 16, 16), (1, 2, 16, 16), (1, 3, 18, 16), (1, 3, 16, 8)])
def test_a_frame_that_the_kernels_would_overrun_is_refused(lively_dwformer, shape):
    with pytest.raises(ValueError, match="cannot take"):
        BandedDWFormer(lively_dwformer, False)(torch.rand(shape))


@pytest.fixture
def given_to_kernels(monkeypatch, no_kernels_yet):
    calls = []
    monkeypatch.setattr(choice, "kernels_build", lambda **_: True)
    monkeypatch.setattr(BandedDWFormer, "__call__", lambda self, frame: calls.append(frame) or frame)
    return calls


@pytest.mark.parametrize(("side", "frames", "used"), [(256, 15, 0), (256, 16, 1), (400, 1, 1), (64, 260, 0)])
def test_the_frame_and_the_job_choose_the_kernels(lively_dwformer, given_to_kernels, side, frames, used):
    job = Runtime()
    job.expect(frames * side**2)
    job(lively_dwformer, torch.rand(1, 3, side, side))
    assert len(given_to_kernels) == used


def test_earlier_calls_change_nothing(lively_dwformer, given_to_kernels):
    small = torch.rand(3, 128, 128)
    first = udctoolbox.restore(lively_dwformer, small)
    udctoolbox.restore(lively_dwformer, torch.rand(8, 3, 400, 400))
    assert torch.equal(first, udctoolbox.restore(lively_dwformer, small)) and len(given_to_kernels) == 8


def test_the_plain_model_runs_if_the_kernels_cannot_be_built(lively_dwformer, monkeypatch, request, capsys):
    def fail(*arguments):
        raise AttributeError("module 'numba.core.cgutils' has changed")

    choice.kernels_build.cache_clear()
    request.addfinalizer(choice.kernels_build.cache_clear)
    monkeypatch.setitem(sys.modules, bands.__name__, None)  # inference fails to import
    monkeypatch.setattr(stages._Stage, "backward", fail)  # training fails only when a gradient's kernel compiles
    monkeypatch.setattr(crop_layout.Layout, "_share", lambda *arguments: None)
    frame, batch = torch.rand(1, 3, 352, 352), torch.rand(4, 3, 16, 64)
    with torch.no_grad():
        torch.testing.assert_close(
            Runtime()(lively_dwformer, frame), lively_dwformer(frame).clamp(0, 1), atol=1e-4, rtol=0
        )
    assert lively_dwformer.safe_precisions == ("fp16",)
    gradients = []
    for compiled in (False, True):
        lively_dwformer.train().speed_up_training(compiled=compiled)
        with np.errstate(all="ignore"):
            gradients.append(torch.autograd.grad(lively_dwformer(batch).sum(), lively_dwformer.stem.weight))
    torch.testing.assert_close(*gradients)
    assert "plain model runs. AttributeError" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(1, 4, 3, 3), (3, 6, 7, 10)])
def test_the_quick_gradient_is_the_gradient(shape):
    layer, features = MirroredDepthwise(shape[1], 5), torch.randn(shape, requires_grad=True)
    upstream, gradients = torch.randn(shape), []
    for layer.quick_gradient in (False, True):
        gradients.append(torch.autograd.grad(layer(features), (features, *layer.parameters()), upstream))
    torch.testing.assert_close(*gradients)
