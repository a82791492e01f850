"""Random numbers that depend on a key alone, and that leave torch's global generators to the host program.

Components call ``torch.randn`` and its kin without a generator. Within ``seeded``, and in that thread only, a dispatch
key routes those operators through ``_draw``, which hands them a private one. All other operators fall through in C++,
so they cost nothing extra, whereas a torch function mode or dispatch mode would call Python for each.
"""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from udctoolbox.core.devices import Device, with_index
from udctoolbox.errors import InputError

# Every random operator of torch is one of these, or calls one.
_RANDOM = ["rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "random_", "uniform_"]
_RANDOM += ["bernoulli", "bernoulli_", "binomial", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal"]
_RANDOM += ["normal_", "multinomial", "poisson", "rrelu_with_noise", "rrelu_with_noise_"]
_RANDOM += ["_sample_dirichlet", "_standard_gamma"]
_WITHOUT_GENERATOR = ["native_dropout", "scaled_dot_product_attention"]  # on a CPU, they call the others
_KEY_NAME = "TESTING_ONLY_GenericMode"  # the one dispatch key that torch leaves free for a mode
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)
_thread, _lending = threading.local(), threading.RLock()


def derive_seed(*key: int | str) -> int:
    """A seed for a key such as ``(seed, "crop", step)``; different keys give independent streams."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part % 2**64 for part in key]
    return int(np.random.SeedSequence([len(words), *words]).generate_state(1, np.uint64)[0] >> 1)


@contextmanager
def seeded(*key: int | str, device: Device = "cpu") -> Iterator[None]:
    """Make this thread's random numbers on the CPU and on ``device`` a function of ``key``."""
    outer, seed = private_generators(), derive_seed(*key)
    places = {torch.device("cpu"), with_index(device)}
    _thread.generators = outer | {place: torch.Generator(place).manual_seed(seed) for place in places}
    try:
        with torch._C._IncludeDispatchKeyGuard(_KEY):
            yield
    finally:
        _thread.generators = outer


def private_generators() -> dict[torch.device, torch.Generator]:
    """Those that this thread draws from. Outside ``seeded`` there are none."""
    return getattr(_thread, "generators", {})


@contextmanager
def lent_to_gpu(device: torch.device) -> Iterator[None]:
    """For one launch that can only use the GPU's global generator, such as a CUDA graph's, give that our state."""
    if device.type != "cuda" or device not in private_generators() or torch.cuda.is_current_stream_capturing():
        yield
        return
    own, shared = private_generators()[device], torch.cuda.default_generators[device.index]
    with _lending:
        before = shared.get_state()
        shared.set_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(shared.get_state())
            shared.set_state(before)


def _draw(operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a random operator with this thread's generator, unless it was given one."""
    given, call = (*args, *kwargs.values()), partial(operator.redispatch, keys.remove(_KEY), *args, **kwargs)
    tracing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    if tracing or any(isinstance(value, torch.Generator) for value in given):
        return call()
    like = next((value.device for value in given if isinstance(value, torch.Tensor)), "cpu")
    device = with_index(kwargs.get("device") or like)
    if operator.overloadpacket.__name__ in _WITHOUT_GENERATOR:
        with lent_to_gpu(device):
            return call()
    if device not in private_generators() or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return call()
    if torch._C._current_graph_task_id() >= 0:
        raise InputError("Activation checkpointing cannot repeat a seeded draw. Turn it, or the dropout in it, off.")
    return operator.overloadpacket(*args, **kwargs | {"generator": private_generators()[device]})


_all, _aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")  # they hold the registrations
_all.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
for _packet in (getattr(torch.ops.aten, name) for name in _RANDOM + _WITHOUT_GENERATOR):
    for _operator in (getattr(_packet, overload) for overload in _packet.overloads()):
        _aten.impl(_operator, partial(_draw, _operator), _KEY_NAME, with_keyset=True)
# Higher-order operators, such as torch.cond and flex_attention, are dispatched in Python, which has its own list.
torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_KEY)
for _higher in torch._ops._higher_order_ops.values():
    _higher.fallthrough(_KEY)
