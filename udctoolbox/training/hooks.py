"""What happens between steps: logging, the check for divergence, validation and checkpoints."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from rich.progress import Progress

from udctoolbox.core.console import note
from udctoolbox.core.seeding import seeded
from udctoolbox.data.cache import CachedPair
from udctoolbox.data.pairs import read_pairs
from udctoolbox.errors import DivergedError
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.evaluation.results import ScoredImage, mean_scores
from udctoolbox.io.images import as_saved, to_tensor
from udctoolbox.training.checkpoints import save_checkpoint
from udctoolbox.training.runner import Trainer
from udctoolbox.training.task import Losses, Sample

_REMEDY = "Lower optimizer.lr, or set clip_grad_norm or schedule.warmup."
_BLOW_UP = 1000  # times the peak value: BatchNorm can keep a lost run's loss finite
_PATIENCE = 3  # entries of the log that may be so high: a discriminator's first steps can overshoot and recover
_SHOWN_SAMPLES = 3


class LogHook(Hook):
    """Shows and records mean losses, estimates the duration, and stops a run that has diverged."""

    priority = "HIGH"

    def __init__(self, bar: Progress) -> None:
        self.bar = bar
        self.pending: list[Losses] = []
        self.high = 0

    def before_train(self, runner: Trainer) -> None:
        minutes = runner.settings.minutes  # a timed run's bar counts seconds
        self.total = round(60 * minutes) if minutes else runner.settings.steps
        self.row = self.bar.add_task("Training", total=self.total, completed=round(runner.progress * self.total))
        self.interval = max(1, min(50, runner.settings.steps // 100))
        self.timings: list[float] = [runner.state.seconds]
        self.estimated = False

    def after_train_iter(self, runner: Trainer, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.pending.append(outputs)
        if not self.estimated:
            self._estimate(runner)
        state = runner.state
        self.bar.update(self.row, completed=round(runner.progress * self.total))
        if state.step % self.interval and not runner.checkpoint_due:
            return  # reading a loss makes the CPU wait for the GPU
        means = torch.stack([torch.stack(list(losses.values())) for losses in self.pending]).mean(0)
        dist.all_reduce(means, op="mean")
        losses, self.pending = dict(zip(outputs, means.tolist(), strict=True)), []
        size = means.abs().max().item() / (_BLOW_UP * runner.settings.data.peak**2)
        self.high = (self.high + 1) * (size > 1)
        if self.high > _PATIENCE or not size < _BLOW_UP:
            raise DivergedError(f"Training diverged by step {state.step}: the loss is {means.sum():.3g}. {_REMEDY}")
        state.losses.append({"step": state.step, **losses})
        text = "  ".join(f"{name} {value:.4g}" for name, value in losses.items())
        self.bar.update(self.row, description=text)
        runner.logger.info(f"step {state.step}  {text}")
        rate = runner.optimizers["model"].param_groups[0]["lr"]
        runner.visualizer.add_scalars({"lr": rate} | {f"loss/{k}": v for k, v in losses.items()}, step=state.step)

    def _estimate(self, runner: Trainer) -> None:
        self.timings.append(runner.state.seconds)
        if len(self.timings) <= 20 and self.timings[-1] - self.timings[0] < 30:
            return
        self.estimated = True
        step_seconds = torch.tensor(self.timings, dtype=torch.float64).diff().median().item()
        seconds = step_seconds * (runner.settings.steps - runner.state.step)
        if runner.settings.minutes:
            seconds = min(seconds, max(0, 60 * runner.settings.minutes - runner.state.seconds))
        note(f"At {step_seconds:.3g} s a step, training will take about {timedelta(seconds=round(seconds))} more.")
        if seconds > 2 * 86400:
            note("That is days. Try a GPU, fewer --steps, the config dwformer_quick, or `udctool adapt`.")


class ValidationHook(Hook):
    """Scores whole validation frames. Ranks share them out, so that each is counted once."""

    priority = "NORMAL"

    def __init__(self, pairs: Sequence[CachedPair]) -> None:
        self.pairs = pairs
        self.scorer = Scorer()
        self.images: list[ScoredImage] = []
        self.samples: dict[str, Sample] = {}

    def before_train(self, runner: Trainer) -> None:
        self.done = int(runner.progress * runner.settings.validations)

    def after_train_iter(self, runner: Trainer, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        due = int(runner.progress * runner.settings.validations)
        if due > self.done and runner.progress < 1:
            self.done = due
            self.validate(runner)

    def after_train(self, runner: Trainer) -> None:
        if runner.progress == 1:  # after the last checkpoint, so that a failure here loses no training
            self.validate(runner)

    def validate(self, runner: Trainer) -> None:
        runner.share_buffers()
        if not self.pairs:
            return
        runner.task.eval()
        own = self.pairs[runner.rank :: runner.world_size]
        images = []
        for cached, (_, *halves) in zip(own, read_pairs(c.pair(runner.settings.data.peak) for c in own), strict=True):
            degraded, clean = (to_tensor(half, runner.device) for half in halves)
            try:
                with torch.no_grad(), seeded("validation", cached.name, device=runner.device):
                    sample = runner.task.predict(runner.result_model, degraded, clean)
            except FloatingPointError as error:
                raise DivergedError(f"Training diverged by step {runner.state.step}: {error} {_REMEDY}") from error
            output = as_saved(sample.output, halves[1].dtype)  # as `evaluate` rounds it
            scores = [self.scorer(image, sample.target) for image in (output, sample.baseline)]
            images.append(ScoredImage(cached.name, cached.fingerprint, *scores))
            if len(images) <= _SHOWN_SAMPLES:
                self.samples[cached.name] = replace(sample, output=output).cpu()
        runner.set_modes()
        by_name = {image.name: image for part in dist.all_gather_object(images) for image in part}
        self.images = [by_name[pair.name] for pair in self.pairs]

        step, mean = runner.state.step, mean_scores([image.scores for image in self.images])
        runner.state.validations.append({"step": step, **mean})
        runner.visualizer.add_scalars({f"val/{name}": value for name, value in mean.items()}, step=step)
        message = f"Step {step}: validation PSNR {mean['psnr']:.2f} dB, SSIM {mean['ssim']:.4f}"
        runner.logger.info(message)
        note(message)


class CheckpointHook(Hook):
    """Saves by the clock, at the end, and when the run is asked to stop."""

    priority = "LOWEST"

    def after_train_iter(self, runner: Trainer, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not runner.checkpoint_due:
            return
        weights = [parameter for network in runner.task.networks().values() for parameter in network.parameters()]
        if not torch.nn.utils.get_total_norm(weights).isfinite():
            raise DivergedError(f"Training diverged at step {runner.state.step}: a weight is not finite. {_REMEDY}")
        if runner.rank == 0:
            save_checkpoint(runner.folder.checkpoints, runner.state.step, runner.state_dict())
