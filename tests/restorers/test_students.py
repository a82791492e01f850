import pytest
import torch

from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.baselines.restormer import MDTA, BiasFreeNorm


def parameters(**config):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in RESTORERS.build(config).parameters())


@pytest.mark.parametrize(
    ("config", "count"),
    [
        (dict(type="Restormer"), 26_126_644),
        (dict(type="Restormer", bias_free=True), 26_111_668),
        (dict(type="StudentUNet"), 7_783_043),
    ],
)
def test_published_parameter_counts(config, count):
    assert parameters(**config) == count


def test_phone_student_is_phone_sized():
    assert parameters(type="PhoneUNet") <= 300_000


def test_bias_free_norm_keeps_the_mean():
    features = torch.randn(2, 6, 4, 5) + 3
    expected = features / (features.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    torch.testing.assert_close(BiasFreeNorm(6)(features), expected)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_transposed_attention_follows_its_equation(layout):
    attention, features = MDTA(6, heads=2), torch.randn(2, 6, 4, 5)
    attention.temperature.data = torch.tensor([0.5, 3.0]).view(2, 1, 1)
    query, key, value = (part.reshape(2, 2, 3, 20) for part in attention.qkv(features).chunk(3, 1))
    cosines = torch.cosine_similarity(query[:, :, :, None], key[:, :, None], dim=-1)
    mixed = ((cosines * attention.temperature).softmax(-1) @ value).reshape(features.shape)
    torch.testing.assert_close(attention(features.contiguous(memory_format=layout)), attention.project(mixed))
