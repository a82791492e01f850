"""Stopping a constructor that builds far more than the weights meant for it could fill.

A config of a few bytes can describe a model of any size. Building it on the meta device would not help: a million
blocks take minutes there too, and some constructors need real values.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from udctoolbox.errors import InputError

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye, torch.arange}
_FACTORIES |= {torch.linspace}
# A constructor may build a part twice, and make tensors that are not stored.
_TIMES, _SPARE_TENSORS, _SPARE_VALUES = 4, 2000, 1 << 26


class Budget(TorchFunctionMode):
    """In this thread, refuse to make many more tensors, or values, than ``weights`` holds."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.tensors = _TIMES * len(weights) + _SPARE_TENSORS
        self.values: float = _TIMES * sum(tensor.numel() for tensor in weights.values()) + _SPARE_VALUES

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES:
            self.tensors -= 1
            self.values -= _values(function, args, kwargs)
            if min(self.tensors, self.values) < 0:
                raise InputError("the weights do not fit the model that is described, which is far larger.")
        return function(*args, **kwargs)


def _values(factory: Callable[..., Any], args: Any, kwargs: Any) -> float:
    """How many a call would make."""
    if factory is torch.arange:
        start, end, step = (0, *args, 1) if len(args) == 1 else (*args, 1, 1, 1)[:3]
        return abs((kwargs.get("end", end) - start) / kwargs.get("step", step))
    if factory is torch.linspace:
        return kwargs.get("steps", args[-1] if args else 0)
    if factory is torch.eye:
        return args[0] * args[-1] if args else 0
    size = kwargs.get("size", args[0] if args and isinstance(args[0], tuple | list) else args)
    return math.prod(size)
