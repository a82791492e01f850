"""The hook that logs a run, and which of mmengine's own hooks a config may add."""

from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import mmengine.visualization  # noqa: F401  (fills VISBACKENDS)
import torch
from mmengine import dist
from mmengine.hooks import EarlyStoppingHook, EMAHook, Hook, ProfilerHook
from mmengine.registry import HOOKS, MODELS, VISBACKENDS
from mmengine.runner import get_priority
from rich.progress import Progress

from udctoolbox.core.console import note
from udctoolbox.errors import InputError
from udctoolbox.training.settings import Settings, registered
from udctoolbox.training.task import Losses

if TYPE_CHECKING:
    from udctoolbox.training.runner import Trainer

REFUSED = {
    "CheckpointHook": "Every run saves checkpoints; set checkpoint_minutes.",
    "LoggerHook": "Every run logs to logs/ in its work dir; set vis_backends to log elsewhere too.",
    "RuntimeInfoHook": "Your own hook can read the step, losses and scores from runner.state.",
    "ParamSchedulerHook": "Set the learning rate's schedule with the key `schedule`.",
    "DistSamplerSeedHook": "Batches depend only on the step and the seed; set `seed`.",
    "SyncBuffersHook": "Remove it: processes share their buffers before every validation.",
    "NaiveVisualizationHook": "See the validation images in the run's report.html.",
    "PrepareTTAHook": "Use --self-ensemble with `udctool restore` or `udctool evaluate`.",
    "NPUProfilerHook": "Ascend NPUs are not supported; use ProfilerHook.",
}
"""The hooks of mmengine that would fail or do nothing in our loop, and what to use instead."""
_BLOW_UP = 1000  # times the squared peak value: with BatchNorm, the loss of a diverged run can stay finite
_PATIENCE = 3  # successive log entries that may exceed it: a discriminator can overshoot at first and recover


class LogHook(Hook):
    """Shows and records mean losses, estimates the duration, and stops a run that has diverged."""

    priority = "HIGH"

    def __init__(self, bar: Progress) -> None:
        self.bar = bar
        self.pending: list[Losses] = []
        self.high = 0

    def before_train(self, runner: "Trainer") -> None:
        minutes = runner.settings.minutes  # a timed run's bar counts seconds
        self.total = round(60 * minutes) if minutes else runner.settings.steps
        self.row = self.bar.add_task("Training", total=self.total, completed=round(runner.progress * self.total))
        self.interval = max(1, min(50, runner.settings.steps // 100))
        self.timings: list[float] = [runner.state.seconds]
        self.estimated = False

    def after_train_iter(self, runner: "Trainer", batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.pending.append(outputs)
        if not self.estimated:
            self._estimate(runner)
        self.bar.update(self.row, completed=round(runner.progress * self.total))
        if runner.state.step % self.interval == 0 or runner.checkpoint_due:  # reading a loss waits for the GPU
            self._log(runner)

    def after_train_epoch(self, runner: "Trainer") -> None:
        if self.pending:
            self._log(runner)

    def _log(self, runner: "Trainer") -> None:
        state = runner.state
        means = torch.stack([torch.stack(list(losses.values())) for losses in self.pending]).mean(0)
        dist.all_reduce(means, op="mean")
        losses, self.pending = dict(zip(self.pending[0], means.tolist(), strict=True)), []
        size = means.abs().max().item() / (_BLOW_UP * runner.settings.data.peak**2)
        self.high = (self.high + 1) * (size > 1)
        if self.high > _PATIENCE or not size < _BLOW_UP:
            raise runner.diverged(f"the loss is {means.sum():.3g}.")
        state.losses.append({"step": state.step, **losses})
        text = "  ".join(f"{name} {value:.4g}" for name, value in losses.items())
        self.bar.update(self.row, description=text)
        runner.logger.info(f"step {state.step}  {text}")
        rate = runner.optimizers["model"].param_groups[0]["lr"]
        runner.visualizer.add_scalars({"lr": rate} | {f"loss/{k}": v for k, v in losses.items()}, step=state.step)

    def _estimate(self, runner: "Trainer") -> None:
        self.timings.append(runner.state.seconds)
        if len(self.timings) <= 20 and self.timings[-1] - self.timings[0] < 30:
            return
        self.estimated = True
        steps = torch.tensor(self.timings, dtype=torch.float64).diff()
        # Most of the first few steps also fill the pool of simulated frames.
        step_seconds = (steps.median() if len(steps) >= 20 else steps.min()).item()
        seconds = step_seconds * (runner.settings.steps - runner.state.step)
        if runner.settings.minutes:
            seconds = min(seconds, max(0, 60 * runner.settings.minutes - runner.state.seconds))
        note(f"At {step_seconds:.3g} s a step, training will take about {timedelta(seconds=round(seconds))} more.")
        if seconds > 2 * 86400:
            note("That is days. Try a GPU, fewer --steps, the config dwformer_quick, or `udctool adapt`.")


def _hook_class(entry: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return registered(HOOKS, "hook", {key: value for key, value in entry.items() if key != "priority"})


def build_hook(entry: dict[str, Any]) -> Hook:
    """The hook of an entry of ``custom_hooks``."""
    kind, arguments = _hook_class(entry)
    if kind is EarlyStoppingHook:
        arguments.setdefault("rule", "greater")  # mmengine does not know that of PSNR and SSIM
    hook: Hook = kind(**arguments)
    hook.priority = entry.get("priority", hook.priority)
    return hook


def check_hooks(settings: Settings) -> None:
    """Refuse ``custom_hooks`` that would fail or have no effect. A user's own are not built until the run starts."""
    for entry in settings.custom_hooks:
        if remedy := REFUSED.get(str(entry.get("type"))):
            raise InputError(f"{entry['type']} cannot be used with udctoolbox. {remedy}")
        kind, _ = _hook_class(entry)
        try:
            get_priority(entry.get("priority", "NORMAL"))
            fault = kind.__module__.startswith("mmengine.") and _fault(build_hook(entry), settings)
        except (AssertionError, KeyError, TypeError, ValueError) as error:  # how mmengine refuses arguments
            fault = f"It refused its arguments: {error}"
        if fault:
            raise InputError(f"{entry['type']} cannot be used in this run. {fault}")


def _fault(hook: Hook, settings: Settings) -> str | None:
    if isinstance(hook, EMAHook):
        kind, arguments = registered(MODELS, "ema_type", hook.ema_cfg, model=torch.nn.Identity())
        kind(**arguments)
        if settings.ema_decay or hook.begin_epoch or hook.begin_iter > settings.steps:
            return "Use it without ema_decay, and with a begin_iter within the run in place of begin_epoch."
    if isinstance(hook, EarlyStoppingHook):
        if hook.monitor not in ("psnr", "ssim"):
            return f"Its monitor must be 'psnr' or 'ssim', not {hook.monitor!r}."
        if settings.validations < (needed := 2 + hook.patience * (hook.stopping_threshold is None)):
            return f"It could never end the run early. Set validations to at least {needed}."
    if isinstance(hook, ProfilerHook) and (
        hook.profile_times > settings.steps or not (hook.json_trace_path or hook.on_trace_ready)
    ):
        return "Give it json_trace_path or on_trace_ready, and profile_times within the run."
    return None


def check_vis_backends(settings: Settings) -> None:
    for entry in settings.vis_backends:
        registered(VISBACKENDS, "visualiser back end", entry, save_dir="")
        if entry["type"] == "TensorboardVisBackend" and not find_spec("tensorboard"):
            raise InputError("TensorBoard is not installed. Run: pip install tensorboard")
