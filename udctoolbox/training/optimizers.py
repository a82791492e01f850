"""Optimisers, their schedule and the precision that they run at."""

import inspect
import math

import torch
from torch.optim import Optimizer

from udctoolbox.errors import InputError, unknown
from udctoolbox.registry import check_arguments
from udctoolbox.training.settings import Schedule, Settings
from udctoolbox.training.task import Task


def build_optimizers(task: Task, settings: Settings, device: torch.device) -> dict[str, Optimizer]:
    """One for each of the task's networks, from mmengine's registry, which holds all of torch's."""
    import mmengine.optim  # noqa: F401  (fills the registry)
    from mmengine.registry import OPTIMIZERS

    optimizers = {}
    for name, network in task.networks().items():
        arguments = dict(task.optimizer_config(name) or settings.optimizer)
        kind = arguments.pop("type", None)
        if kind not in OPTIMIZERS.module_dict:
            raise unknown("optimizer", kind, OPTIMIZERS.module_dict)
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not parameters:
            raise InputError(f"{type(network).__name__} has no weights to train.")
        optimizer = OPTIMIZERS.module_dict[kind]
        check_arguments(optimizer, {"params": parameters, **arguments}, kind)
        if "fused" in inspect.signature(optimizer).parameters and "foreach" not in arguments:
            arguments.setdefault("fused", device.type in ("cpu", "cuda"))
        try:
            optimizers[name] = optimizer(parameters, **arguments)
        except (ValueError, TypeError) as error:
            raise InputError(f"The optimizer {kind} refused its arguments: {error}") from error
    return optimizers


def learning_rate_share(schedule: Schedule, progress: float, one_step: float) -> float:
    """The learning rate over the initial one: a linear warm-up times a cosine."""
    warm = min(1.0, (progress + one_step) / schedule.warmup) if schedule.warmup else 1.0
    return warm * (schedule.final_lr + (1 - schedule.final_lr) * (1 + math.cos(math.pi * progress)) / 2)
