"""Solving large linear systems that are given as functions."""

from collections.abc import Callable

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]


def conjugate_gradients(
    operator: Operator, target: Tensor, steps: int, dims: tuple[int, ...], precondition: Operator = lambda x: x
) -> Tensor:
    """Solve ``operator(x) = target``. A system spans the axes ``dims``; the other axes hold independent systems."""
    solution, residual, direction = torch.zeros_like(target), target, precondition(target)
    norm = (residual * direction).sum(dims, keepdim=True).clamp(min=1e-30)
    for _ in range(steps):
        mapped = operator(direction)
        length = norm / (direction * mapped).sum(dims, keepdim=True).clamp(min=1e-30)
        solution, residual = solution + length * direction, residual - length * mapped
        previous, better = norm, precondition(residual)
        norm = (residual * better).sum(dims, keepdim=True).clamp(min=1e-30)
        direction = better + norm / previous * direction
    return solution
