"""The mmengine Runner, in which every step is a function of the seed, the rank and the step's number."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from mmengine import dist
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.optim import OptimWrapper, OptimWrapperDict
from mmengine.runner import Runner
from torch import Tensor, nn

from udctoolbox.core.component import Model, running_state
from udctoolbox.core.devices import computes_in_bf16, device_name
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import DivergedError
from udctoolbox.training.batches import Batches
from udctoolbox.training.checkpoints import save_checkpoint
from udctoolbox.training.graphs import Pass, graphed
from udctoolbox.training.loops import StepLoop, ValidationLoop
from udctoolbox.training.memory import fitting_batch, free_bytes
from udctoolbox.training.optimizers import learning_rate_share
from udctoolbox.training.setup import Setup
from udctoolbox.training.task import Batch, Losses

Ending = Literal["finished", "paused", "interrupted"]
"""A run is paused by ``stop_after``, and interrupted by a signal."""


@dataclass
class State:
    """What a checkpoint holds besides tensors."""

    step: int = 0
    seconds: float = 0.0
    """Spent on training steps."""
    data: str = ""
    """The fingerprint of the training pairs."""
    contents: dict[str, str] = field(default_factory=dict)
    """Hashes of all the run's data, by kind."""
    start: dict[str, float] = field(default_factory=dict)
    """The validation scores before the first step."""
    hardware: str = ""
    precision: str = "fp32"
    micro_batch: int = 1
    losses: list[dict[str, float]] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)


class Trainer(Runner):
    """Runs a task. mmengine supplies hooks, optimiser wrappers, the log and the visualiser's back ends.

    ``model`` holds the trained networks by name, so that a hook neither averages nor saves a frozen teacher.
    """

    def __init__(self, setup: Setup, batches: Batches, hooks: list[Hook]) -> None:
        task, settings, optimizers, device = setup.task, setup.settings, setup.optimizers, setup.device
        self.task, self.settings, self.optimizers, self.device = task, settings, optimizers, device
        self.batches, self.folder, self.state = batches, setup.folder, State()
        self.stop_requested = self.checkpoint_due = False
        self.average = deepcopy(task.model).requires_grad_(False).eval() if settings.ema_decay else None
        self.initial_rates = {name: [group["lr"] for group in o.param_groups] for name, o in optimizers.items()}
        self.saved_weights: dict[str, Tensor] = {}
        """The weights of the latest checkpoint, which EMAHook replaces by their average."""
        self._draws, self._frozen_bn = 0, False
        self._replays = device.type == "cuda" and task.replayable and settings.compile is not False
        self._averaged: tuple[list[Tensor], ...] = ()
        self._graph: Pass | None = None
        backends = [dict(type="LocalVisBackend"), *deepcopy(settings.vis_backends)]
        super().__init__(
            nn.ModuleDict(task.networks()),
            str(self.folder.logs),
            custom_hooks=hooks,
            visualizer=dict(type="Visualizer", vis_backends=backends),
            default_scope=None,
            experiment_name=uuid.uuid4().hex,  # mmengine shares loggers and visualisers between runs of one name
            randomness=dict(seed=settings.seed % 2**32),
        )
        self.optim_wrapper = OptimWrapperDict(**{name: OptimWrapper(o) for name, o in optimizers.items()})
        self._train_loop, self._val_loop = StepLoop(self, batches), ValidationLoop(self, setup.splits.val)

    def request_stop(self) -> None:
        """Save and stop after the current step. A signal handler may call this, as it takes no lock."""
        self.stop_requested = True

    def close(self) -> None:
        """Close the run's files, and take this run out of mmengine's process-wide lists of instances."""
        for instance in (self.logger, self.message_hub, self.visualizer):
            type(instance)._instance_dict.pop(instance.instance_name)
        for closable in (*self.logger.handlers, self.visualizer):
            closable.close()
        del self.batches, self.train_loop.dataloader  # unmaps the cache now, not at some later garbage collection

    # Where mmengine's behaviour does not suit us.

    def setup_env(self, env_cfg: Any) -> None:
        """mmengine's own changes the process's start method, OpenCV's threads and the limit on open files."""
        self._rank, self._world_size = dist.get_dist_info()
        self._timestamp = dist.all_gather_object(time.strftime("%Y%m%d_%H%M%S"))[0]

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        return model  # `update` averages gradients, which serves several optimisers and the CPU alike

    def register_default_hooks(self, hooks: Any = None) -> None:
        """None: they count epochs, and write checkpoints that only unpickling can read."""

    def build_logger(self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any) -> Any:
        logger = super().build_logger(log_level, log_file, **kwargs)
        logger.handlers = [handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)]
        return logger

    def set_randomness(self, seed: int, diff_rank_seed: bool = False, deterministic: bool = False) -> None:
        self._seed, self._deterministic = seed, deterministic  # each step seeds itself

    def dump_config(self) -> None:
        """The work dir has the config already."""

    def _log_env(self, env_cfg: Any) -> None:
        self.logger.info(f"torch {torch.__version__} on {self.device}")  # mmengine's own spends a second on compilers

    # The state of a run.

    @property
    def progress(self) -> float:
        """The share of the run that is done."""
        by_time = self.state.seconds / (60 * self.settings.minutes) if self.settings.minutes else 0
        return min(1.0, max(self.state.step / self.settings.steps, by_time))

    @property
    def finished(self) -> bool:
        return self.progress == 1 or self.train_loop.stop_training

    @property
    def ending(self) -> Ending:
        return (
            "finished" if self.finished else "paused" if self.state.step == self.settings.stop_after else "interrupted"
        )

    @property
    def result_model(self) -> Model:
        """What is validated and saved: the moving average, if there is one."""
        return self.task.model if self.average is None else self.average

    def diverged(self, symptom: str) -> DivergedError:
        remedy = "Lower optimizer.lr, or set clip_grad_norm or schedule.warmup."
        return DivergedError(f"Training diverged by step {self.state.step}: {symptom} {remedy}")

    def _stateful(self) -> dict[str, Any]:
        parts = {"state_dict": self.model} | {f"optimizer.{name}": o for name, o in self.optimizers.items()}
        return parts if self.average is None else parts | {"average": self.average}

    def write_checkpoint(self) -> None:
        if not nn.utils.get_total_norm(list(self.model.parameters())).isfinite():
            raise self.diverged("a weight is not finite.")
        if self.rank == 0:
            checkpoint = {name: part.state_dict() for name, part in self._stateful().items()}
            checkpoint |= {"state": asdict(self.state), "meta": {"epoch": 0, "iter": self.state.step}}
            self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
            save_checkpoint(self.folder.checkpoints, self.state.step, checkpoint)
            self.saved_weights = checkpoint["state_dict"]

    def continue_from(self, checkpoint: dict[str, Any]) -> None:
        self._resume, self.state = True, State(**checkpoint["state"])
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        for name, part in self._stateful().items():
            part.load_state_dict(checkpoint[name])
        for hook in (hook for hook in self.hooks if isinstance(hook, EarlyStoppingHook)):
            for scores in self.state.validations:  # mmengine does not save its best score or its count
                hook.after_val_epoch(self, scores)

    def fit_hardware(self) -> None:
        """Choose the precision and the micro-batch size. A resumed run keeps both, unless the hardware has changed."""
        state, settings = self.state, self.settings
        hardware = f"{self.world_size} x " * (self.world_size > 1) + device_name(self.device)
        if state.hardware != hardware:
            best = "bf16" if computes_in_bf16(self.device) else "fp32"
            state.hardware, state.precision = hardware, best if settings.precision == "auto" else settings.precision
            if settings.micro_batch is None:
                free = free_bytes(self.device) // (self.world_size if self.device.type == "cpu" else 1)
                with seeded("probe", device=self.device):
                    fitting = fitting_batch(self.task.train(), self.batches.draw(state.step), self.autocast, free)
                state.micro_batch = min(dist.all_gather_object(fitting))
        state.micro_batch = min(settings.micro_batch or state.micro_batch, settings.batch_size // self.world_size)

    def share_buffers(self) -> None:
        """Give every rank the BatchNorm statistics of rank 0. Parameters are the same already."""
        if self.world_size > 1:
            for network in (*self.task.networks().values(), self.result_model):
                for buffer in running_state(network):
                    shared = buffer.contiguous()
                    torch.distributed.broadcast(shared, 0)
                    buffer.copy_(shared)

    # One step.

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.state.precision == "bf16")

    def set_modes(self) -> None:
        """Training mode. In the run's last part BatchNorm's statistics are fixed; its scale and shift learn on."""
        self.task.train()
        for module in self.task.modules() if self._frozen_bn else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

    def step(self) -> Losses:
        schedule = self.settings.schedule
        if not self._frozen_bn and self.progress >= 1 - schedule.frozen_bn - 1e-9:
            self._frozen_bn, self._graph = True, None
            self.share_buffers()
            self.set_modes()
        share = learning_rate_share(schedule, self.progress, 1 / self.settings.steps)
        for name, optimizer in self.optimizers.items():
            for group, rate in zip(optimizer.param_groups, self.initial_rates[name], strict=True):
                group["lr"] = rate * share
        self._draws = 0
        with seeded(self.settings.seed, "step", self.rank, self.state.step, device=self.device):
            losses = self.task.train_step(self.update)
        self.state.step += 1
        self._update_average()
        return losses

    def update(self, network: str, losses: Callable[[Batch], Losses]) -> Losses:
        """One optimiser step on a fresh batch, with gradients accumulated over its micro-batches."""
        wrapper = self.optim_wrapper[network]
        parameters = [parameter for group in self.optimizers[network].param_groups for parameter in group["params"]]
        batch = self.batches.draw(self.state.step, self._draws)
        self._draws += 1
        run: Pass = partial(self._passes, losses, parameters)
        if self._replays:
            self._graph = run = self._graph or graphed(run, batch, self.task.networks()[network])
        means = run(batch)
        if self.world_size > 1:
            dist.all_reduce_params([p.grad for p in parameters if p.grad is not None], op="mean")
            self._clip(parameters)
        wrapper.step()
        wrapper.zero_grad()
        return means

    def _passes(self, losses: Pass, parameters: list[Tensor], batch: Batch) -> Losses:
        means: Losses = {}
        for part in batch.split(self.state.micro_batch):
            with self.autocast():
                values = {name: value * (len(part.clean) / len(batch.clean)) for name, value in losses(part).items()}
            torch.stack(list(values.values())).sum().backward(inputs=parameters)  # other networks get no gradients
            means = {name: value.detach() + means.get(name, 0) for name, value in values.items()}
        if self.world_size == 1:  # with no gradients to average first, clipping can be part of the CUDA graph
            self._clip(parameters)
        return means

    def _clip(self, parameters: list[Tensor]) -> None:
        if self.settings.clip_grad_norm:  # not the wrapper's, which waits for the GPU in order to log the norm
            nn.utils.clip_grad_norm_(parameters, self.settings.clip_grad_norm)

    @torch.no_grad()
    def _update_average(self) -> None:
        if self.average is not None and self.settings.ema_decay:
            decay = min(self.settings.ema_decay, self.state.step / (self.state.step + 9))  # a warm-up
            self._averaged = self._averaged or tuple(
                [t for t in m.state_dict().values() if t.is_floating_point()] for m in (self.average, self.task.model)
            )
            torch._foreach_lerp_(self._averaged[0], self._averaged[1], 1 - decay)
