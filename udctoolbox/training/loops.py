"""The training and validation loops. They fire the events of mmengine's own loops, with a run as one epoch."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from mmengine import dist
from mmengine.runner import BaseLoop

from udctoolbox.core.console import note
from udctoolbox.core.seeding import seeded
from udctoolbox.data.cache import CachedPair
from udctoolbox.data.pairs import read_pairs
from udctoolbox.evaluation.protocols import Scorer, Scores, protocol_for
from udctoolbox.evaluation.results import ScoredImage, format_score, mean_scores
from udctoolbox.io.images import as_saved, to_tensor
from udctoolbox.training.task import Batch, Sample

if TYPE_CHECKING:
    from udctoolbox.training.runner import Trainer

_SHOWN_SAMPLES = 3


class StepLoop(BaseLoop):
    """Takes steps until the run is finished or interrupted, with validations and checkpoints between them."""

    runner: "Trainer"
    epoch, max_epochs = 0, 1
    iter = 0  # as in mmengine: the index of the current step in its own events, and else the number of steps taken
    stop_training = False  # a hook sets this to finish the run early

    @property
    def max_iters(self) -> int:
        return self.runner.settings.steps

    def run(self) -> None:
        runner, settings, state = self.runner, self.runner.settings, self.runner.state
        self.iter = state.step
        runner.set_modes()
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        saved, validated, interrupted = time.monotonic(), int(runner.progress * settings.validations), False
        while not (runner.finished or interrupted):
            started = time.monotonic()
            runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=None)
            losses = runner.step()
            now = time.monotonic()
            stop = runner.stop_requested or state.step == settings.stop_after
            # Clocks and signals differ between ranks, and all must take the same branches.
            agreed = torch.tensor([now - started, now - saved, stop], dtype=torch.float64)
            if runner.world_size > 1:
                torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MAX)
            seconds, unsaved, interrupted = agreed.tolist()
            state.seconds += seconds
            runner.checkpoint_due = interrupted or unsaved >= 60 * settings.checkpoint_minutes
            runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=None, outputs=losses)
            self.iter = state.step
            if (due := int(runner.progress * settings.validations)) > validated and not runner.finished:
                validated = due
                runner.val_loop.run()
            if runner.checkpoint_due and not runner.finished:
                runner.write_checkpoint()
                saved = time.monotonic()
        runner.call_hook("after_train_epoch")
        if runner.finished:
            runner.write_checkpoint()  # first, so that a failure in the last validation loses no training
            runner.val_loop.run()
        runner.call_hook("after_train")


class ValidationLoop(BaseLoop):
    """Scores whole validation frames. Ranks share them out, so that each is counted once."""

    runner: "Trainer"

    def __init__(self, runner: "Trainer", pairs: Sequence[CachedPair]) -> None:
        super().__init__(runner, pairs[runner.rank :: runner.world_size])
        self.names, self.scorer = [pair.name for pair in pairs], Scorer(protocol_for(runner.task.model.info.encoding))
        self.step: int | None = None
        """The step of the latest validation, to which ``images`` and ``samples`` belong."""
        self.images: list[ScoredImage] = []
        self.samples: dict[str, Sample] = {}

    def run(self) -> None:
        runner, state = self.runner, self.runner.state
        runner.share_buffers()
        if not self.names or self.step == state.step:
            return
        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        self.step, mean = state.step, self.score(runner.call_hook)
        state.validations = [row for row in state.validations if row["step"] < self.step] + [{"step": self.step} | mean]
        runner.call_hook("after_val_epoch", metrics=mean)
        runner.call_hook("after_val")

    def score(self, fire: Callable[..., None] = lambda event, **arguments: None) -> Scores:
        """Score the model as it is, and log the means. By itself, as for the starting model, it fires no event."""
        runner, images = self.runner, []
        runner.task.eval()
        pixels = read_pairs(cached.pair(runner.settings.data.peak) for cached in self.dataloader)
        for index, (cached, (pair, *halves)) in enumerate(zip(self.dataloader, pixels, strict=True)):
            degraded, clean = (to_tensor(half, runner.device) for half in halves)
            event = dict(batch_idx=index, data_batch=Batch(degraded[None], clean[None]))
            fire("before_val_iter", **event)
            try:
                with torch.no_grad(), seeded("validation", cached.name, device=runner.device):
                    sample = runner.task.predict(runner.result_model, degraded, clean)
            except FloatingPointError as error:
                raise runner.diverged(str(error)) from error
            sample = replace(sample, output=as_saved(sample.output, halves[1].dtype))  # as `evaluate` rounds it
            mask = None if (valid := pair.valid()) is None else torch.from_numpy(valid)
            scores = [self.scorer(image, sample.target, mask) for image in (sample.output, sample.baseline)]
            counted = 1.0 if valid is None else float(valid.mean())
            images.append(
                ScoredImage(cached.name, cached.fingerprint, *scores, counted=counted, aliases=[cached.origin])
            )
            if index < _SHOWN_SAMPLES:
                self.samples[cached.name] = sample.cpu()
            fire("after_val_iter", **event, outputs=[sample])
        runner.set_modes()
        by_name = {image.name: image for part in dist.all_gather_object(images) for image in part}
        self.images = [by_name[name] for name in self.names]
        step, mean = runner.state.step, mean_scores([image.scores for image in self.images])
        runner.visualizer.add_scalars(
            {f"val/{name}": value for name, value in mean.items() if value is not None}, step=step
        )
        label = f"Step {step}" + ", the starting model" * (not step and runner.settings.fine_tunes)
        message = f"{label}: validation PSNR {mean['psnr']:.2f} dB, SSIM {format_score('ssim', mean['ssim'])}"
        runner.logger.info(message)
        note(message)
        return mean
