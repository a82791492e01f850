import pytest
import torch
import torch.nn.functional as F

from udctoolbox import InputError
from udctoolbox.losses.base import WeightedLosses
from udctoolbox.metrics.perceptual import imagenet_normalise, vgg16_features
from udctoolbox.registry import LOSSES


def test_perceptual_is_the_error_of_relu2_2():
    output, target = torch.rand(2, 2, 3, 16, 16)
    network = vgg16_features(pretrained=False)[:9]
    expected = F.mse_loss(network(imagenet_normalise(output)), network(imagenet_normalise(target)))
    torch.testing.assert_close(LOSSES.build(dict(type="Perceptual", pretrained=False))(output, target), expected)


def test_perceptual_refuses_what_vgg_cannot_do():
    with pytest.raises(InputError, match="relu2_2"):
        LOSSES.build(dict(type="Perceptual", layers=["conv9"], pretrained=False))
    with pytest.raises(InputError, match="RGB"):
        LOSSES.build(dict(type="Perceptual", pretrained=False))(*torch.rand(2, 1, 4, 16, 16))


def test_losses_are_weighted_by_config_and_train_nothing():
    output, target = torch.rand(2, 1, 3, 16, 16)
    lpips = dict(type="LPIPS", pretrained=False)
    criteria = WeightedLosses(dict(one=lpips, half=dict(lpips, weight=0.5), dropped=None))
    losses = criteria(output, target)
    assert list(losses) == ["one", "half"] and losses["half"] == 0.5 * losses["one"] > 0
    assert not any(parameter.requires_grad for parameter in criteria.parameters())
