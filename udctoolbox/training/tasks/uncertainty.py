"""Training a restorer that gives an image and its uncertainty at several scales."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from udctoolbox.errors import InputError
from udctoolbox.training.task import TASKS, Batch, Losses
from udctoolbox.training.tasks.supervised import Supervised


@TASKS.register_module()
class Uncertainty(Supervised):
    """UCMNet's loss (Kim et al. 2026), summed over the scales of ``with_uncertainty`` with weights 1, 1/2, 1/4, ...

    A scale costs ``losses``, plus ``edge_weight`` times the mean of ``exp(-uncertainty) * |Laplacian(error)|``.
    """

    def __init__(self, *, model: Any, losses: dict[str, Any], edge_weight: float = 100.0) -> None:
        super().__init__(model=model, losses=losses)
        self.edge_weight = edge_weight

    def losses(self, batch: Batch) -> Losses:
        total: Losses = {}
        for image, uncertainty in self.model.with_uncertainty(batch.degraded):  # type: ignore[operator]
            factor = batch.clean.shape[-1] // image.shape[-1]
            small = batch.with_tensors(F.avg_pool2d(tensor, factor) for tensor in batch.tensors())
            image = small.masked(image).float()
            edges = ((-uncertainty.float()).exp() * _laplacian(image - small.clean).abs()).mean()
            terms = self.criteria(image, small.clean) | {"uncertain_edges": self.edge_weight * edges}
            total = {name: value / factor + total.get(name, 0) for name, value in terms.items()}
        return total

    def check(self, channels: int, crop_size: int) -> None:
        if not hasattr(self.model, "with_uncertainty"):
            raise InputError(f"{type(self.model).__name__} gives no uncertainty. Train it with the task Supervised.")
        super().check(channels, crop_size)


def _laplacian(image: Tensor) -> Tensor:
    """The five-point one, with zero padding."""
    padded = F.pad(image, (1, 1, 1, 1))
    return padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] - 4 * image
