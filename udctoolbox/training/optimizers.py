"""Optimisers and their learning-rate schedule."""

import inspect
import math

import mmengine.optim  # noqa: F401  (fills OPTIMIZERS)
import torch
from mmengine.registry import OPTIMIZERS
from torch.optim import Optimizer

from udctoolbox.errors import InputError
from udctoolbox.training.muon import ConvMuon
from udctoolbox.training.settings import Schedule, Settings, registered
from udctoolbox.training.task import Task

OPTIMIZERS.register_module(module=ConvMuon)


def build_optimizers(task: Task, settings: Settings, device: torch.device) -> dict[str, Optimizer]:
    """One for each of the task's networks, from mmengine's registry, which holds all of torch's."""
    optimizers = {}
    for name, network in task.networks().items():
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not parameters:
            raise InputError(f"{type(network).__name__} has no weights to train.")
        entry = task.optimizer_config(name) or settings.optimizer
        shares = {parameter: task.rate_share(parameter) for parameter in parameters}
        groups = {share: [p for p in parameters if shares[p] == share] for share in dict.fromkeys(shares.values())}
        optimizer, arguments = registered(
            OPTIMIZERS, "optimizer", entry, params=[dict(params=g) for g in groups.values()]
        )
        if "fused" in inspect.signature(optimizer).parameters and "foreach" not in arguments:
            arguments.setdefault("fused", device.type in ("cpu", "cuda"))
        try:
            optimizers[name] = optimizer(**arguments)
        except (ValueError, TypeError) as error:
            raise InputError(f"The optimizer {entry['type']} refused its arguments: {error}") from error
        for share, group in zip(groups, optimizers[name].param_groups, strict=True):
            group["lr"] *= share
    return optimizers


def learning_rate_share(schedule: Schedule, progress: float, one_step: float) -> float:
    """The learning rate over the initial one: a linear warm-up times a cosine."""
    warm = min(1.0, (progress + one_step) / schedule.warmup) if schedule.warmup else 1.0
    return warm * (schedule.final_lr + (1 - schedule.final_lr) * (1 + math.cos(math.pi * progress)) / 2)
