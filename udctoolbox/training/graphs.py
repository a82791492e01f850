"""Replaying a pass as one CUDA graph. A small network's kernels take less time to run than Python takes to launch."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from udctoolbox.component import keeping_buffers
from udctoolbox.training.task import Batch, Losses

Pass = Callable[[Batch], Losses]
"""Computes a batch's losses, and leaves their gradients on the parameters."""


class GraphedPass:
    """A pass, recorded for batches of one shape."""

    def __init__(self, run: Pass, batch: Batch, parameters: Sequence[Tensor], stream: torch.cuda.Stream) -> None:
        self.batch, self.graph = Batch(batch.degraded.clone(), batch.clean.clone()), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.losses = run(self.batch)
        self.gradients = [(parameter, parameter.grad) for parameter in parameters]

    def __call__(self, batch: Batch) -> Losses:
        self.batch.degraded.copy_(batch.degraded)
        self.batch.clean.copy_(batch.clean)
        self.graph.replay()
        for parameter, gradient in self.gradients:
            parameter.grad = gradient
        return {name: value.clone() for name, value in self.losses.items()}


def graphed(run: Pass, batch: Batch, network: nn.Module) -> Pass:
    """``run`` as a graph, or as it is if it waits for the GPU or draws from the CPU's generator, as a graph cannot.

    The trial passes leave no trace in BatchNorm's statistics or in the random state.
    """
    stream = torch.cuda.Stream()
    with keeping_buffers(network):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng([batch.clean.device]), torch.cuda.stream(stream):
            run(batch)  # compiles and tunes, which does wait
            state = torch.get_rng_state()
            with warnings.catch_warnings(record=True, action="always") as caught:
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    run(batch)
                finally:
                    torch.cuda.set_sync_debug_mode("default")
            waits = any("called a synchronizing" in str(warning.message) for warning in caught)
            suitable = not waits and torch.equal(state, torch.get_rng_state())
        torch.cuda.current_stream().wait_stream(stream)
    network.zero_grad()
    return GraphedPass(run, batch, list(network.parameters()), stream) if suitable else run
