import pytest
import torch
from torch import nn

from udctoolbox.restorers.dwformer import DWFormer


@pytest.fixture
def lively_dwformer():
    """One in which every weight and statistic matters, as after training."""
    model = DWFormer(width=12, depths=(2, 1, 1, 1, 1), head_gain=1.0)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.running_mean, std=0.2)
            nn.init.uniform_(layer.running_var, 0.5, 2)
            nn.init.uniform_(layer.weight, 0.5, 1.5)
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            nn.init.normal_(layer.bias, std=0.1)
    return model.eval().to(memory_format=torch.channels_last)
