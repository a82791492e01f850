"""Replaying a training pass as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import nn

from udctoolbox.core.component import keeping_buffers
from udctoolbox.core.replay import Graph, can_replay, trying
from udctoolbox.training.task import Batch, Losses

Pass = Callable[[Batch], Losses]
"""Computes a batch's losses, and leaves their gradients on the parameters."""


def graphed(run: Pass, batch: Batch, network: nn.Module) -> Pass:
    """``run`` as a graph for batches of this shape, or as it is if it cannot be replayed.

    The trial passes leave no trace in BatchNorm's statistics or in the random state.
    """
    stream = torch.cuda.Stream()
    with keeping_buffers(network):
        with trying(stream):
            run(batch)  # compiles and tunes, which does wait
        suitable = can_replay(lambda: run(batch), stream)
    network.zero_grad()
    if not suitable:
        return run
    graph = Graph(lambda *tensors: run(batch.with_tensors(tensors)), stream, *batch.tensors())
    gradients = [(parameter, parameter.grad) for parameter in network.parameters()]

    def replay(batch: Batch) -> Losses:
        losses = graph(*batch.tensors())
        for parameter, gradient in gradients:
            parameter.grad = gradient
        return {name: value.clone() for name, value in losses.items()}

    return replay
