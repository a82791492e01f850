"""How many crops fit a device in one pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from udctoolbox.core.component import keeping_buffers
from udctoolbox.training.task import Batch, Losses, Task

_USABLE = 0.6  # of the free memory: gradients, work space and validation need the rest


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def fitting_batch(task: Task, batch: Batch, autocast: Callable[[], AbstractContextManager[object]], free: int) -> int:
    """The largest divisor of the batch's size whose saved activations fit, measured on one or two crops."""
    total = len(batch.clean)
    probe, most = batch.split(2)[0], 1.0
    weights = {parameter.untyped_storage().data_ptr() for parameter in task.parameters()}

    def measure(network: str, losses: Callable[[Batch], Losses]) -> Losses:
        nonlocal most
        sizes: dict[int, int] = {}

        def record(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor), autocast():
            values = losses(probe.with_tensors(tensor.clone() for tensor in probe.tensors()))
        most = max(most, sum(size for address, size in sizes.items() if address not in weights) / len(probe.clean))
        return {name: value.detach() for name, value in values.items()}

    with keeping_buffers(*task.networks().values()):
        task.train_step(measure)
    return max(
        size for size in range(1, total + 1) if total % size == 0 and (size == 1 or size * most <= _USABLE * free)
    )
