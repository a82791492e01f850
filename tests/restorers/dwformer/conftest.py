import pytest
from torch import nn

from udctoolbox.core.devices import move
from udctoolbox.restorers.dwformer.cpu import choice
from udctoolbox.restorers.dwformer.model import DWFormer


@pytest.fixture
def no_kernels_yet(monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "user_cache_path", lambda name: tmp_path / ".cache")


@pytest.fixture
def enliven():
    """Makes every weight and statistic matter, as after training."""

    def change(model):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            if isinstance(layer, nn.BatchNorm2d):
                nn.init.normal_(layer.running_mean, std=0.2)
                nn.init.uniform_(layer.running_var, 0.5, 2)
                nn.init.uniform_(layer.weight, 0.5, 1.5)
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                nn.init.normal_(layer.bias, std=0.1)
        return move(model.eval(), model.device)

    return change


@pytest.fixture
def lively_dwformer(enliven):
    return enliven(DWFormer(width=12, depths=(2, 1, 1, 1, 1), head_gain=1.0))
