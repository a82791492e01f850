"""The interface of a metric."""

from torch import Tensor

from udctoolbox.component import Component
from udctoolbox.registry import METRICS


class Metric(Component):
    """Scores each image of a batch (N, C, H, W) against its reference, and returns (N,)."""

    registry = METRICS
    higher_is_better: bool = True

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        raise NotImplementedError
