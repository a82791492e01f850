"""Training a generator against a discriminator, as for MPGNet (Zhou, Song and Du 2022, Section 3.4)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.core.component import Model
from udctoolbox.errors import InputError
from udctoolbox.evaluation.noise import noise_curve
from udctoolbox.generators.base import Generator
from udctoolbox.io.colour import with_best_gain
from udctoolbox.registry import GENERATORS, RESTORERS
from udctoolbox.reports.page import Report
from udctoolbox.reports.plots import new_plot
from udctoolbox.restorers.base import Restorer
from udctoolbox.training.task import TASKS, Batch, Losses, Sample, Task, Update
from udctoolbox.training.tasks.discriminators import DISCRIMINATORS


@TASKS.register_module()
class Adversarial(Task):
    """A least-squares GAN loss plus ``supervised_weight`` times an L1 loss (Eq. 12).

    The L1 loss compares what a frozen ``restorer`` makes of the generated and the real image (Eq. 11), which does not
    punish noise for being different noise. With ``restorer=None`` it compares the images themselves.
    """

    model: Generator
    captions = ("clean", "generated", "degraded")
    baseline = "a fitted gain"

    def __init__(
        self,
        *,
        model: Any,
        restorer: Any,
        discriminator: dict[str, Any],
        discriminator_optimizer: dict[str, Any],
        discriminator_steps: int = 3,
        adversarial_weight: float = 1.0,
        supervised_weight: float = 10.0,
    ) -> None:
        super().__init__()
        if not (adversarial_weight or supervised_weight):
            raise InputError("task.adversarial_weight and task.supervised_weight cannot both be 0.")
        self.model = GENERATORS.build(model)
        self.restorer: Restorer | None = None if restorer is None else RESTORERS.build(restorer)
        if self.restorer is not None and type(self.restorer).prepare is not Restorer.prepare:
            raise InputError(
                f"{type(self.restorer).__name__} needs whole frames, but this loss sees crops. Use a DWFormer."
            )
        self.discriminator = DISCRIMINATORS.build(discriminator) if adversarial_weight else None
        self.discriminator_optimizer, self.discriminator_steps = discriminator_optimizer, discriminator_steps
        self.adversarial_weight, self.supervised_weight = adversarial_weight, supervised_weight

    def networks(self) -> dict[str, nn.Module]:
        return super().networks() | ({} if self.discriminator is None else {"discriminator": self.discriminator})

    def optimizer_config(self, network: str) -> dict[str, Any] | None:
        return self.discriminator_optimizer if network == "discriminator" else None

    def train_step(self, update: Update) -> Losses:
        losses: Losses = {}
        for _ in range(0 if self.discriminator is None else self.discriminator_steps):
            losses = update("discriminator", self.discriminator_losses)
        return losses | update("model", self.generator_losses)

    def discriminator_losses(self, batch: Batch) -> Losses:
        assert self.discriminator is not None
        with torch.no_grad():
            generated = self.model(batch.clean)
        scores = self.discriminator(
            torch.cat([batch.masked(batch.degraded, generated.float()), generated]), batch.clean.repeat(2, 1, 1, 1)
        )
        real, fake = scores.float().chunk(2)
        return {"discriminator": ((real - 1).square().mean() + fake.square().mean()) / 2}

    def generator_losses(self, batch: Batch) -> Losses:
        generated, losses = self.model(batch.clean), {}
        real = batch.masked(batch.degraded, generated.detach().float())
        if self.discriminator is not None:
            scores = self.discriminator(generated, batch.clean).float()
            losses["adversarial"] = self.adversarial_weight * (scores - 1).square().mean()
        if self.supervised_weight:
            if self.restorer is not None:
                generated, real = self.restorer.restore(generated), self.restorer.restore(real)
            losses["supervised"] = self.supervised_weight * F.l1_loss(generated.float(), real.float())
        return losses

    def predict(self, model: Model, degraded: Tensor, clean: Tensor) -> Sample:
        generated = model(clean[None])[0]
        if not generated.sum().isfinite():
            raise FloatingPointError("The generator produced NaN or infinite values.")
        return Sample(clean, generated, degraded, baseline=with_best_gain(clean, degraded))

    def describe(self, report: Report, samples: Sequence[Sample]) -> dict[str, Any]:
        if not samples:
            return {}
        curves = {
            "real": noise_curve([sample.target for sample in samples]),
            "generated": noise_curve([sample.output for sample in samples]),
        }
        axes = new_plot(xlabel="signal (8-bit levels)", ylabel="standard deviation (8-bit levels)")
        for label, curve in zip(("degraded", "generated"), curves.values(), strict=True):
            axes.plot(curve["signal"], curve["deviation"], marker="o", label=label)
        axes.set_ylim(bottom=0)
        report.heading("Noise")
        caption = "It is estimated from the finest diagonal detail of the images above. The curves should coincide."
        report.plot(axes, "Noise against signal", caption)
        return {"noise": curves}
