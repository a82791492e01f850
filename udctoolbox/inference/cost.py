"""What running a restorer costs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

import psutil
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from udctoolbox.core.devices import Device, device_name, twin
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import DEFAULT_SIZE
from udctoolbox.inference.exported import ExportedRestorer
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.formats import MAX_PIXELS
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wrapped import RestorerLike, Wrapped

MACS_SIZE = 256
_SECONDS = 3.0  # frames are timed for this long, and at least once


@dataclass(frozen=True)
class Cost:
    """A restorer's size, work, time and memory."""

    parameters: int
    macs: int
    """Multiply-accumulates of the network's convolutions and matrix products, for one 256x256 image."""
    latency_ms: float
    """For one frame of ``size`` that is on the device already, ``prepare`` included, once kernels are compiled."""
    peak_memory_mb: float
    """Of the whole process on a CPU; of torch's tensors on a GPU."""
    size: tuple[int, int]
    device: str
    precision: str


def measure(
    model: RestorerLike, size: tuple[int, int] | None = None, device: Device = None, precision: str = "auto"
) -> Cost:
    """Run a restorer as a long job would, on a frame of ``size``: by default its camera's, or 1024x2048."""
    restorer, runtime = ready(model, device), Runtime(precision, compiled=True)
    size = size or restorer.frame_size or DEFAULT_SIZE
    if not (min(size) > 0 and size[0] * size[1] <= MAX_PIXELS):
        raise InputError(f"A frame must have 1 to {MAX_PIXELS:,} pixels, not {size[1]}x{size[0]}.")
    with seeded("cost"):
        frame = torch.rand(1, *size, restorer.channels).permute(0, 3, 1, 2).to(restorer.device)
    with _peak_memory(restorer.device) as peak:
        _timed(runtime, restorer, frame)  # which compiles kernels and builds a camera's inverse, however long it takes
        times: list[float] = []
        while sum(times) < _SECONDS and len(times) < 30:
            times.append(_timed(runtime, restorer, frame))
    counts = count_parameters(restorer), count_macs(restorer)
    return Cost(
        *counts, 1e3 * median(times), peak() / 1e6, (size[0], size[1]), device_name(restorer.device), runtime.used.pop()
    )


def count_parameters(restorer: Restorer) -> int:
    if isinstance(restorer, ExportedRestorer):
        return int(restorer.facts.get("parameters", 0))
    weights = restorer.weights() if isinstance(restorer, Wrapped) else restorer.parameters()
    return sum(weight.numel() for weight in weights)


def count_macs(restorer: Restorer) -> int:
    """See ``Cost.macs``. Attention is counted, and any network that ``prepare`` runs; element-wise work is not."""
    if isinstance(restorer, ExportedRestorer):
        return int(restorer.facts.get("macs", 0))
    restorer, size = twin(restorer), restorer.frame_size or (MACS_SIZE, MACS_SIZE)
    whole_frame, on_crop = _Counter(running=0), _Counter(running=1)
    for part in restorer.modules():
        if any(isinstance(layer, nn.Conv2d | nn.Linear) for layer in part.modules()):  # a network, unlike a camera
            part.register_forward_pre_hook(lambda *_: whole_frame.nest(1))
            part.register_forward_hook(lambda *_: whole_frame.nest(-1))
    with torch.inference_mode(False), torch.no_grad(), seeded("cost", device=restorer.device):
        with whole_frame:
            prepared = restorer.prepare(torch.zeros(1, restorer.channels, *size, device=restorer.device))
        crop = pad_to_multiple(prepared.new_zeros(1, prepared.shape[1], MACS_SIZE, MACS_SIZE), restorer.multiple)
        with on_crop:
            restorer(crop)
    return (on_crop.flops + whole_frame.flops * MACS_SIZE**2 // (size[0] * size[1])) // 2


class _Counter(TorchDispatchMode):
    """torch's formulas, in this thread alone. Its own FlopCounterMode hooks every module of the process."""

    def __init__(self, running: int) -> None:
        super().__init__()
        self.flops, self.running = 0, running

    def nest(self, change: int) -> None:
        """A network starts or ends. Work is counted while any is running."""
        self.running += change

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, operator = function(*args, **kwargs or {}), function.overloadpacket
        if operator is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:  # which has no formula of its own
            operator = torch.ops.aten._scaled_dot_product_flash_attention
        if self.running and operator in flop_registry:
            self.flops += flop_registry[operator](*args, **kwargs or {}, out_val=result)
        return result


def _timed(runtime: Runtime, restorer: Restorer, frame: torch.Tensor) -> float:
    started = time.perf_counter()
    runtime(restorer, frame)[0, 0, 0, 0].item()  # reading a value waits for a GPU
    return time.perf_counter() - started


@contextmanager
def _peak_memory(device: torch.device) -> Iterator[Callable[[], int]]:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        yield lambda: torch.cuda.max_memory_allocated(device)
        return
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(readings)
    finally:
        done.set()
