"""Fine-tuning a diffusion U-Net on pairs, beside its noise estimator (Masud and Ali 2023, Section 3.2)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.core.seeding import seeded
from udctoolbox.diffusion.noising import reverse_states, with_known_noise
from udctoolbox.errors import InputError
from udctoolbox.reports.page import Report
from udctoolbox.reports.pictures import centre
from udctoolbox.restorers.diffusion import Diffusion
from udctoolbox.training.task import TASKS, Batch, Losses, Sample, Update
from udctoolbox.training.tasks.supervised import Supervised

_NOISY_COPIES = 6
_PAIRS_WEIGHT = 0.05  # the two outputs share their layers, and the noise must be the exact one
_REPORTED_LEVELS = (5, 10, 15, 25, 35, 50)


@TASKS.register_module()
class DiffusionFineTuning(Supervised):
    """Trains the U-Net to predict the clean crop in one pass, at the timestep that the estimator chooses.

    No gradient passes the choice of a timestep, so the estimator is supervised: it learns the deviation of noise that
    is added to clean crops, and how far degraded crops are from clean ones.

    Args:
        pretrained: A ``Diffusion`` model whose U-Net and schedule to start from.
        intermediate: The share of crops that are states between degraded and clean, as DDPM and DDIM meet them.
        denoising: The share that are clean crops with Gaussian noise, as the posterior sampler meets them.
    """

    model: Diffusion

    replayable = False

    def __init__(
        self,
        *,
        model: Any,
        losses: dict[str, Any],
        estimator_optimizer: dict[str, Any],
        pretrained: Any = None,
        intermediate: float = 0.0,
        denoising: float = 0.0,
    ) -> None:
        if min(intermediate, denoising) < 0 or intermediate + denoising > 1:
            raise InputError(
                "task.intermediate and task.denoising are shares of a batch: at least 0, together at most 1."
            )
        if not (isinstance(model, Diffusion) or (isinstance(model, Mapping) and model.get("type") == "Diffusion")):
            raise InputError("This task trains only model = dict(type='Diffusion').")
        if pretrained is not None:
            if not isinstance(pretrained, Diffusion) or isinstance(model, Diffusion):
                raise InputError(
                    "Name a U-Net with --pretrained or, to go on from model.load, --set task.pretrained=None."
                )
            model = {**model, **{key: pretrained.arguments[key] for key in ("unet", "schedule")}}
        super().__init__(model=model, losses=losses)
        if pretrained is not None:
            self.model.denoiser.load_state_dict(pretrained.denoiser.state_dict())
        self.estimator_optimizer, self.intermediate, self.denoising = estimator_optimizer, intermediate, denoising
        # Children that are no network are frozen, so the model's parts take its place among them.
        vars(self)["model"] = self._modules.pop("model")
        for name, part in self.model.named_children():
            self.add_module(name, part)

    def networks(self) -> dict[str, nn.Module]:
        return {"model": self.model.denoiser, "estimator": self.model.estimator}

    def optimizer_config(self, network: str) -> dict[str, Any] | None:
        return self.estimator_optimizer if network == "estimator" else None

    def check(self, channels: int, crop_size: int) -> None:
        if channels != self.model.channels:
            raise InputError(f"The images have {channels} channels, but this U-Net takes {self.model.channels}.")
        self.model.use_tile(crop_size)

    def prepare(self, frame: Tensor) -> Tensor:
        return frame

    def train_step(self, update: Update) -> Losses:
        return update("estimator", self.estimator_losses) | update("model", self.losses)

    def estimator_losses(self, batch: Batch) -> Losses:
        noisy, deviation = with_known_noise(batch.clean.repeat(_NOISY_COPIES, 1, 1, 1))
        error = (batch.masked(batch.degraded) - batch.clean).square().mean((1, 2, 3)).sqrt().clamp(min=1 / 255)
        noises, errors = self.model.estimator.noise_and_error(torch.cat([noisy, batch.degraded]))
        missed = (noises[: len(noisy)] / deviation.flatten()).log().abs()
        return {
            "estimator.noise": (missed + 3 * missed.square()).mean(),
            "estimator.error": _PAIRS_WEIGHT * (errors[len(noisy) :] / error).log().abs().mean(),
        }

    def losses(self, batch: Batch) -> Losses:
        denoiser = self.model.denoiser
        deviation = denoiser.deviations()[self.model.timestep(batch.degraded)].view(-1, 1, 1, 1)
        state, deviation = reverse_states(batch.degraded, batch.clean, deviation, self.intermediate, self.denoising)
        return self.criteria(batch.masked(denoiser.denoise(state, denoiser.timestep(deviation.flatten()))), batch.clean)

    @torch.no_grad()
    def describe(self, report: Report, samples: Sequence[Sample]) -> dict[str, Any]:
        if not samples:
            return {}
        model, rows = self.model, []
        crops = [centre(sample.target, 256)[None] for sample in samples]
        for level in _REPORTED_LEVELS:
            with seeded("estimator"):
                noisy = [(crop + level / 255 * torch.randn_like(crop)).to(model.device) for crop in crops]
            estimate = torch.cat([model.estimator(crop) for crop in noisy]).mean(0, keepdim=True)
            timestep = model.denoiser.timestep(estimate).item()
            rows.append({"deviation": level, "estimate": round(255 * estimate.item(), 2), "timestep": timestep})
        report.heading("Noise estimator")
        report.text(
            "Gaussian noise was added to the centres of the clean images above. Deviations are in 8-bit levels."
        )
        report.table(["True deviation", "Mean estimate", "Timestep"], [list(row.values()) for row in rows])
        return {"estimator": rows}
