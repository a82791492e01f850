"""Samplers that take the degraded image for a noisy state of the reverse process, and run it from there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from udctoolbox.diffusion.base import Denoiser, Sampler
from udctoolbox.diffusion.extra import library
from udctoolbox.errors import InputError
from udctoolbox.registry import SAMPLERS


@SAMPLERS.register_module()
class SingleStep(Sampler):
    """One pass of the U-Net, whose prediction is the result (Masud and Ali 2023)."""

    def forward(self, denoiser: Denoiser, degraded: Tensor, timestep: Tensor) -> Tensor:
        return denoiser.denoise(degraded, timestep)


class Reverse(Sampler):
    """Runs one of diffusers' schedulers over at most ``steps`` timesteps, evenly spaced from each image's own to 0."""

    scheduler: str

    def __init__(self, steps: int, **step_options: float) -> None:
        super().__init__()
        if steps < 1 or not 0 <= step_options.get("eta", 0) <= 1:
            raise InputError(f"{type(self).__name__} needs at least 1 step, and any eta must be from 0 to 1.")
        self.steps, self.step_options = steps, step_options

    def forward(self, denoiser: Denoiser, degraded: Tensor, timestep: Tensor) -> Tensor:
        return self.run(denoiser, denoiser.embed(degraded, timestep), timestep, denoiser)

    def run(
        self, denoiser: Denoiser, sample: Tensor, timestep: Tensor, predict: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """From ``x_t`` to images, with ``predict`` in the denoiser's place. Each step is one batched call."""
        # A path lists one image's timesteps in rising order, so its scheduler's timesteps are indices into it.
        paths = [torch.linspace(t, 0, min(self.steps, t + 1)).round().long().flip(0) for t in timestep.tolist()]
        alphas = denoiser.alphas_cumprod.cpu()
        schedulers = [self._respaced(alphas[path]) for path in paths]
        states = list(sample.split(1))
        for index in reversed(range(max(map(len, paths)))):
            active = [image for image, path in enumerate(paths) if index < len(path)]
            timesteps = torch.stack([paths[image][index] for image in active]).to(sample.device)
            predictions = predict(torch.cat([states[image] for image in active]), timesteps)
            for image, clean in zip(active, predictions.split(1), strict=True):
                states[image] = schedulers[image].step(clean, index, states[image], **self.step_options).prev_sample
        return (torch.cat(states) + 1) / 2

    def _respaced(self, alphas: Tensor) -> Any:
        betas = 1 - alphas.double() / torch.cat([alphas.new_ones(1), alphas[:-1]])
        scheduler = getattr(library("diffusers"), self.scheduler)(
            num_train_timesteps=len(betas), trained_betas=betas.tolist(), prediction_type="sample", clip_sample=False
        )
        scheduler.set_timesteps(len(betas))
        return scheduler


@SAMPLERS.register_module()
class DDPM(Reverse):
    """Ancestral sampling (Ho et al. 2020), which draws fresh noise at each step."""

    scheduler = "DDPMScheduler"

    def __init__(self, *, steps: int = 10) -> None:
        super().__init__(steps)


@SAMPLERS.register_module()
class DDIM(Reverse):
    """Implicit sampling (Song et al. 2021), which draws no noise while ``eta`` is 0."""

    scheduler = "DDIMScheduler"

    def __init__(self, *, steps: int = 4, eta: float = 0.0) -> None:
        super().__init__(steps, eta=eta)
