import pytest
import torch

from udctoolbox.inference.cost import count_macs, count_parameters
from udctoolbox.layers.basic import WindowAttention
from udctoolbox.restorers.dwformer.model import ACA, DWFormer


def test_size():
    model = DWFormer()
    assert count_parameters(model) == 1_447_047
    assert count_macs(model) / 1e9 == pytest.approx(13.29, abs=0.04)


def test_aca_is_a_softmax_weighted_mean_over_all_positions():
    attention, features = ACA(6), torch.randn(2, 6, 5, 7)
    weights = attention.score(features).exp()
    expected = (features * weights).sum((2, 3)) / weights.sum((2, 3))
    torch.testing.assert_close(attention.describe(features), expected)
    torch.testing.assert_close(attention.describe(features.repeat(1, 1, 3, 2)), expected)  # whatever the size


def test_aca_survives_large_activations_in_float16():
    attention, features = ACA(4), 200 * torch.randn(1, 4, 512, 512).abs()
    attention.score.weight.data *= 1e-3
    expected = attention(features)
    torch.testing.assert_close(attention.half()(features.half()).float(), expected, rtol=0.02, atol=0.5)


@pytest.mark.parametrize(
    "variant", [dict(attention=None), dict(attention="se"), dict(mixer="swin"), dict(norm="layer")]
)
def test_every_weight_of_a_variant_learns(variant):
    model = DWFormer(width=8, depths=(2, 1, 1, 1, 1), **variant)
    model.restore(torch.rand(2, 3, 21, 30)).square().mean().backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(("shifted", "rows", "columns"), [(False, (0, 8), (8, 13)), (True, (0, 4), (4, 12))])
def test_window_attention_reaches_its_own_window_only(shifted, rows, columns):
    features = torch.randn(1, 4, 11, 13, requires_grad=True)
    WindowAttention(4, heads=2, shifted=shifted)(features)[0, :, 2, 9].sum().backward()
    expected = torch.zeros(11, 13, dtype=torch.bool)
    expected[slice(*rows), slice(*columns)] = True
    assert torch.equal(features.grad[0].abs().sum(0) > 0, expected)
