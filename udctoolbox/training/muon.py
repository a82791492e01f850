"""An optimiser that learns much more than Adam in the few thousand steps that a CPU affords."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from udctoolbox.core.devices import computes_in_bf16

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 4
"""Muon's quintic, as in ``torch.optim.Muon``, which takes no convolution's weights."""


class ConvMuon(torch.optim.Optimizer):
    """Muon for weights, each flattened to a matrix, and RMSprop with momentum for biases.

    Muon replaces the momentum by the nearest orthogonal matrix. Both kinds of step are scaled to the size of AdamW's,
    so ``lr`` and ``weight_decay`` mean what they do there.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float = 1e-3, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, dict(lr=lr, momentum=momentum, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = {}
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                mean = state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                if weight.ndim > 1:
                    nesterov = weight.grad.lerp(mean, group["momentum"]).flatten(1)
                    matrices.setdefault(tuple(nesterov.shape), []).append((weight, nesterov))
                else:
                    square = weight.grad.square()
                    power = state["power"] = state.get("power", square).lerp(square, 0.02)
                    weight.addcdiv_(mean, power.sqrt().add_(1e-10), value=-group["lr"])
            for shape, alike in matrices.items():  # matrices of one shape are orthogonalised as a batch
                steps = _orthogonalise(torch.stack([nesterov for _, nesterov in alike]))
                for (weight, _), step in zip(alike, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(step.reshape(weight.shape), alpha=-0.2 * max(shape) ** 0.5 * group["lr"])


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if computes_in_bf16(x.device) else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
