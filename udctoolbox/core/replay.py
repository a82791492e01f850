"""Replaying work as one CUDA graph. Many small kernels take less time to run than Python takes to launch them."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import chain
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from udctoolbox.core.seeding import lent_to_gpu, private_generators, seeded

Result = TypeVar("Result")
Module = TypeVar("Module", bound=nn.Module)
_PATIENCE = 8  # calls, whose launches take about as long as recording does
_MOST_VALUES = 15_000_000  # on more, the GPU is the slower side, and a graph would only hold on to memory


def is_traced() -> bool:
    """Whether a compiler or an exporter is recording this thread's operators, which must then not depend on values."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


@contextmanager
def trying(stream: torch.cuda.Stream) -> Iterator[None]:
    """Work on the stream that is to record it, and leave the random state as it was."""
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with seeded("trial", device=stream.device), torch.cuda.stream(stream):
        yield
    torch.cuda.current_stream(stream.device).wait_stream(stream)


def can_replay(function: Callable[[], object], stream: torch.cuda.Stream) -> bool:
    """Try a call. A graph can neither wait for the GPU nor draw from the CPU's generator."""
    with trying(stream), warnings.catch_warnings(record=True, action="always") as caught:
        state = (generator := private_generators()[torch.device("cpu")]).get_state()
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        return not waits and torch.equal(state, generator.get_state())


class Graph(Generic[Result]):
    """A function, recorded for tensors like ``inputs``. Each call overwrites the result of the one before."""

    def __init__(self, function: Callable[..., Result], stream: torch.cuda.Stream, *inputs: Tensor) -> None:
        self.inputs, self.graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
        self.device = stream.device
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.result = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Result:
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        with lent_to_gpu(self.device):
            self.graph.replay()
        return self.result


@dataclass
class _Streak:
    """A run of calls that launch the same kernels on the same weights."""

    circumstances: list[Any]
    calls: int = 0
    graph: Graph[Tensor] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, function: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        with self.lock, torch.cuda.device(image.device):
            self.calls += 1
            if self.calls == _PATIENCE + 1:
                with torch.inference_mode(False), torch.no_grad():  # so that it serves in either mode
                    if can_replay(partial(function, image), stream := torch.cuda.Stream()):
                        self.graph = Graph(function, stream, image)
            return self.graph(image).clone() if self.graph else function(image)


def replayed(method: Callable[[Module, Tensor], Tensor]) -> Callable[[Module, Tensor], Tensor]:
    """Let a GPU replay a module's method, once it has been called often enough without gradients.

    The method may depend on its argument, the module's tensors and plain attributes, and the GPU's generator.
    """
    streaks: WeakKeyDictionary[nn.Module, _Streak] = WeakKeyDictionary()

    @wraps(method)
    def call(module: Module, image: Tensor) -> Tensor:
        if not _suits(image):
            return method(module, image)
        circumstances = [image.shape, image.stride(), image.dtype, torch.cuda.current_stream(image.device)]
        circumstances += _describe(module)
        if (streak := streaks.get(module)) is None or streak.circumstances != circumstances:
            streak = streaks[module] = _Streak(circumstances)
        return streak(partial(method, module), image)

    return call


def _suits(image: Tensor) -> bool:
    if not image.is_cuda or torch.is_grad_enabled() or is_traced():
        return False
    return image.numel() <= _MOST_VALUES and not torch.cuda.is_current_stream_capturing()


def _describe(module: nn.Module) -> list[Any]:
    """What a recording has taken for granted. It reads the tensors' values afresh each time."""
    facts: list[Any] = []
    for part in module.modules():
        tensors = chain(part._parameters.values(), part._buffers.values())
        facts += [tensor.data_ptr() for tensor in tensors if tensor is not None]
        facts.append(repr([value for name, value in vars(part).items() if name[0] != "_" and name != "arguments"]))
    return facts
