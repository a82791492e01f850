"""Reusing what is computed from a camera alone, such as the spectra of its kernels."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
Value = TypeVar("Value")


def derived(build: Callable[[Module], Value]) -> Callable[[Module], Value]:
    """Keep ``build(module)`` for as long as the module's buffers keep their values. Callers must not change it.

    An exported graph takes the kept value as a constant, so run the module once before exporting it. Nothing is kept
    under autograd, or on a GPU, where ``core.replay`` records the work instead.
    """
    kept: WeakKeyDictionary[nn.Module, tuple[list[Tensor], Value]] = WeakKeyDictionary()

    @wraps(build)
    def call(module: Module) -> Value:
        if torch.compiler.is_exporting() and module in kept:
            return kept[module][1]
        buffers = list(module.buffers())
        if (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or any(b.requires_grad or not b.is_cpu for b in buffers)
        ):
            return build(module)
        if (entry := kept.get(module)) is None or not all(map(torch.equal, entry[0], buffers)):
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                entry = kept[module] = [buffer.clone() for buffer in buffers], build(module)
        return entry[1]

    return call
