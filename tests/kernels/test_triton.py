"""These run on a GPU if there is one, and otherwise under Triton's interpreter."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

triton = pytest.importorskip("triton")

import udctoolbox
from udctoolbox.kernels import depthwise, fused, mlp
from udctoolbox.kernels.compiled import block_forward
from udctoolbox.kernels.folding import padded

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def exact_and_small(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if DEVICE == "cpu":  # the interpreter runs one program at a time
        monkeypatch.setitem(fused.POOL, "PROGRAMS", 2)
        monkeypatch.setitem(fused.POOL, "VALUES", 1024)
        monkeypatch.setattr(mlp, "WEIGHT_PROGRAMS", 2)
    monkeypatch.setattr(triton.knobs.language, "fp32_default", "ieee")


@pytest.mark.parametrize("shape", [(1, 3, 3, 2), (2, 7, 13, 24), (1, 67, 4, 3)])
def test_depthwise_and_its_gradients(shape):
    channels = shape[3]
    inputs = [torch.randn(size, device=DEVICE, requires_grad=True) for size in (shape, (25, channels), (channels,))]
    features, weight, bias = inputs
    mirrored = F.pad(features.permute(0, 3, 1, 2), (2, 2, 2, 2), mode="reflect")
    expected = F.conv2d(mirrored, weight.T.reshape(-1, 1, 5, 5), bias, groups=channels).relu().permute(0, 2, 3, 1)
    output, upstream = depthwise.depthwise_relu(*inputs), torch.randn_like(expected)
    torch.testing.assert_close(output, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(result, inputs, upstream) for result in (output, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("channels", "wide"), [(24, 48), (48, 96), (48, 192), (96, 384)])
def test_the_mlp_and_its_gradients(channels, wide):
    dtype, count = (torch.bfloat16, 70_001) if DEVICE == "cuda" else (torch.float32, 133)
    x = torch.randn(count, channels, device=DEVICE).to(dtype).requires_grad_()
    shapes = ((channels, wide), (wide,), (wide, channels), (channels,))
    weights = [(torch.randn(shape, device=DEVICE) / 8).to(dtype).float().requires_grad_() for shape in shapes]
    sides = dict(zip((channels, wide), mlp.padded_sides(channels, wide), strict=True))
    output = mlp.residual_mlp(x, *(padded(weight, *map(sides.get, weight.shape)) for weight in weights))
    expected = x + (x.float() @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]
    upstream = torch.randn_like(x)
    results = [(y, *torch.autograd.grad(y, (x, *weights), upstream.to(y))) for y in (output, expected)]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).float().norm() < (1e-2 if DEVICE == "cuda" else 1e-5) * theirs.float().norm()


@pytest.mark.parametrize("training", [True, False])
def test_the_training_block_is_the_plain_one(lively_dwformer, training):
    plain = lively_dwformer.stages[0][0].to(DEVICE).train(training)
    fast, z = deepcopy(plain), torch.randn(3, 12, 5, 9, device=DEVICE, requires_grad=True)
    outputs = plain(z), block_forward(fast, z.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
    pairs = zip(outputs, (plain, fast), strict=True)
    gradients = [torch.autograd.grad(output.square().sum(), (z, *block.parameters())) for output, block in pairs]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(plain.state_dict(), fast.state_dict())


@pytest.mark.parametrize("size", [(12, 20), (12, 132) if DEVICE == "cpu" else (340, 548)])
@torch.no_grad()
def test_fused_inference_is_the_plain_model(lively_dwformer, size):
    model, frame = lively_dwformer.to(DEVICE), torch.rand(1, 3, *size, device=DEVICE)
    expected = model(frame)
    assert (fused.FusedDWFormer(model)(frame) - expected).abs().max() < 0.005 * (expected - frame).abs().max()


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_replayed_run_is_the_plain_run(tiny_config):
    overrides = {"optimizer": dict(type="SGD", lr=0.1), "precision": "fp32", "micro_batch": 2, "clip_grad_norm": 0.1}
    runs = [udctoolbox.train(tiny_config, overrides=overrides | {"compile": option}) for option in (None, False)]
    torch.testing.assert_close(*(udctoolbox.load(run.model).state_dict() for run in runs))
