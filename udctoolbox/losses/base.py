"""The interface of a loss, and a weighted set of them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from udctoolbox.core.component import Component
from udctoolbox.errors import InputError
from udctoolbox.registry import LOSSES


class Loss(Component):
    """Compares a batch (N, C, H, W) with its target, and returns the mean over the batch as a scalar."""

    registry = LOSSES

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError


class WeightedLosses(nn.Module):
    """Losses by name, each ``dict(type=..., weight=1.0, ...)``. A child config drops one by setting it to ``None``."""

    def __init__(self, losses: Mapping[str, Any]) -> None:
        super().__init__()
        self.weights: dict[str, float] = {}
        self.losses = nn.ModuleList()  # a ModuleDict refuses names such as `half`, or with a dot
        for name, config in losses.items():
            if config is None:
                continue
            if not isinstance(config, Mapping):
                raise InputError(f"Losses go by name, as in dict(l1=dict(type='L1')), but {name!r} is {config!r}.")
            arguments = dict(config)
            self.weights[name] = arguments.pop("weight", 1.0)
            if not isinstance(self.weights[name], int | float):
                raise InputError(f"The weight of the loss {name!r} must be a number, not {self.weights[name]!r}.")
            self.losses.append(LOSSES.build(arguments))

    def forward(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        terms = zip(self.weights.items(), self.losses, strict=True)
        return {name: weight * loss(output.float(), target) for (name, weight), loss in terms}
