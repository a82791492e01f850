"""These run on a GPU if there is one, and otherwise under Triton's interpreter."""

from copy import deepcopy

import pytest
import torch

triton = pytest.importorskip("triton")

import udctoolbox
from udctoolbox.restorers.dwformer.cuda import fused, linear, mlp, pooling
from udctoolbox.restorers.dwformer.cuda.compiled import block_forward
from udctoolbox.restorers.dwformer.depthwise import MirroredDepthwise
from udctoolbox.restorers.dwformer.folding import padded
from udctoolbox.restorers.dwformer.model import ACA

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE, PIXELS, TOLERANCE = (torch.bfloat16, 70_001, 1e-2) if DEVICE == "cuda" else (torch.float32, 133, 1e-5)
LARGE = [(3, 150, 131, channels) for channels in (24, 48, 96) if DEVICE == "cuda"]


@pytest.fixture(autouse=True)
def exact_and_small(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if DEVICE == "cpu":  # the interpreter runs one program at a time
        for tunings in (linear.FORWARD, linear.BACKWARD, pooling.TUNING, mlp.WEIGHT_GRADIENTS):
            for tuning in tunings.values():
                monkeypatch.setitem(tuning, "PROGRAMS", 4)
                monkeypatch.setitem(tuning, "PIXELS", 32)
    monkeypatch.setattr(triton.knobs.language, "fp32_default", "ieee")


def random_weights(*shapes):
    return [(torch.randn(shape, device=DEVICE) / 8).to(DTYPE).float().requires_grad_() for shape in shapes]


def assert_same_with_gradients(outputs, expected, inputs, tolerance):
    upstream = [torch.randn_like(output) for output in outputs]
    results = [
        (*ys, *torch.autograd.grad(ys, inputs, [u.to(y) for u, y in zip(upstream, ys, strict=True)]))
        for ys in (outputs, expected)
    ]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).float().norm() < tolerance * theirs.float().norm()


@pytest.mark.parametrize("shape", [(1, 3, 3, 2), (2, 7, 13, 24), (1, 67, 4, 3), *LARGE])
def test_depthwise_its_weighted_mean_and_their_gradients(shape):
    features = torch.randn(shape, device=DEVICE, requires_grad=True)
    convolution, attention = MirroredDepthwise(shape[3], 5).to(DEVICE), ACA(shape[3]).to(DEVICE)
    attention.score.weight.data *= 5
    hidden = convolution(features.permute(0, 3, 1, 2)).relu()
    assert_same_with_gradients(
        pooling.depthwise_and_mean(features, convolution, attention.score),
        (hidden.flatten(2).mT, attention.describe(hidden)),
        (features, *convolution.parameters(), attention.score.weight),
        1e-4 if shape not in LARGE else 3e-3,  # among millions, a few values round to the other side of the ReLU
    )


@pytest.mark.parametrize("channels", [24, 48, 96])
@pytest.mark.parametrize("has_residual", [False, True])
def test_the_linear_layer_and_its_gradients(channels, has_residual):
    x, residual = (torch.randn(3, PIXELS, channels, device=DEVICE).to(DTYPE).requires_grad_() for _ in range(2))
    weight, bias = random_weights((3, channels, channels), (channels,))
    output = linear.linear(x, weight, bias, residual if has_residual else None)
    expected = x.float() @ weight.mT + bias + residual * has_residual
    assert_same_with_gradients([output], [expected], (x, weight, bias, *[residual] * has_residual), TOLERANCE)


@pytest.mark.parametrize(("channels", "wide"), [(24, 48), (48, 96), (48, 192), (96, 384)])
def test_the_mlp_and_its_gradients(channels, wide):
    x = torch.randn(PIXELS, channels, device=DEVICE).to(DTYPE).requires_grad_()
    weights = random_weights((channels, wide), (wide,), (wide, channels), (channels,))
    sides = dict(zip((channels, wide), mlp.padded_sides(channels, wide), strict=True))
    output = mlp.residual_mlp(x, *(padded(weight, *map(sides.get, weight.shape)) for weight in weights))
    expected = x + (x.float() @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]
    assert_same_with_gradients([output], [expected], (x, *weights), TOLERANCE)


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
