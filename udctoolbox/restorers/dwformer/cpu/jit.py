"""Numba's decorators, with a cache on disk that cannot hand back the wrong machine code."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from udctoolbox.restorers.dwformer.cpu.choice import kernel_memo

_OPTIONS: dict[str, Any] = dict(_nrt=False, no_cfunc_wrapper=True, error_model="numpy")  # none allocates or raises
_INLINE: dict[str, Any] = dict(forceinline=True, no_cpython_wrapper=True)

part = numba.njit(**_OPTIONS, **_INLINE)
"""For a piece of a kernel."""


def kernel(function: Callable[..., None]) -> Any:
    """Compile a function that threads can run at once."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _Cache(f"{function.__module__}.{function.__name__}")
    return compiled


class _Cache(caching.NullCache):
    """Numba's own misses a change in another file, and an interrupted write leaves its index pointing at other code."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _key(self, signature: Any, context: Any) -> object:
        return self.name, signature, context.codegen().magic_tuple(), context.enable_boundscheck, numba.__version__

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(EOFError, pickle.UnpicklingError):
            payload = pickle.loads(kernel_memo().read(self._key(signature, context)) or b"")
            return compiler.CompileResult._rebuild(context, *payload)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        kernel_memo().write(self._key(signature, result.target_context), serialize.dumps(result._reduce()))
