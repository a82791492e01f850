"""Reusing what is computed from a camera alone, such as the spectra of its kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
Value = TypeVar("Value")


def derived(build: Callable[[Module], Value]) -> Callable[[Module], Value]:
    """Keep ``build(module)`` for as long as the module's buffers keep their values. Callers must not change it.

    An exported graph takes the value as a constant; for ``torch.export``, run the module once before. Nothing is kept
    under autograd, or in work that ``core.replay`` records, which must read the buffers afresh.
    """
    kept: WeakKeyDictionary[nn.Module, tuple[list[Tensor], Value]] = WeakKeyDictionary()

    @wraps(build)
    def call(module: Module) -> Value:
        if torch.jit.is_tracing():
            with ThreadPoolExecutor(1) as pool:  # another thread's work is not traced
                return pool.submit(call, module).result()
        if torch.compiler.is_exporting() and module in kept:
            return kept[module][1]
        buffers = list(module.buffers())
        if torch.compiler.is_compiling() or any(b.requires_grad or not (b.is_cpu or _runs_at_once(b)) for b in buffers):
            return build(module)
        if (entry := kept.get(module)) is None or not _same(entry[0], buffers):
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(buffers[0].device.type, enabled=False):
                entry = kept[module] = [buffer.clone() for buffer in buffers], build(module)
        return entry[1]

    return call


def _runs_at_once(buffer: Tensor) -> bool:
    """Whether a GPU's work is on its default stream. Graphs are tried and recorded on streams of their own."""
    return buffer.is_cuda and torch.cuda.current_stream(buffer.device) == torch.cuda.default_stream(buffer.device)


def _same(kept: list[Tensor], buffers: list[Tensor]) -> bool:
    if kept[0].device != buffers[0].device:
        return False
    if buffers[0].is_cpu:
        return all(map(torch.equal, kept, buffers))
    return torch.equal(*(torch.cat([tensor.flatten() for tensor in some]) for some in (kept, buffers)))  # waits once
