"""One small component of each of the seven kinds."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.degradations.base import Degradation
from udctoolbox.diffusion.base import Denoiser, Sampler
from udctoolbox.distillation.base import Adapter
from udctoolbox.generators.base import Generator
from udctoolbox.losses.base import Loss
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import ADAPTERS, DEGRADATIONS, GENERATORS, LOSSES, METRICS, RESTORERS, SAMPLERS
from udctoolbox.restorers.base import Restorer


@DEGRADATIONS.register_module()
class Flicker(Degradation):
    """The bands that a dimmed display draws on a rolling shutter, at a random phase."""

    def __init__(self, *, period_rows: float = 40.0, depth: float = 0.03) -> None:
        super().__init__()
        self.period_rows, self.depth = period_rows, depth

    def forward(self, image: Tensor) -> Tensor:
        cycles = torch.arange(image.shape[2], device=image.device)[:, None] / self.period_rows
        phase = torch.rand(len(image), 1, 1, 1, device=image.device)
        return image * (1 + self.depth * torch.sin(2 * torch.pi * (cycles + phase)))


@GENERATORS.register_module()
class OneOf(Generator):
    """One of several cameras, chosen anew for each frame, to train a restorer that serves them all."""

    example = dict(cameras=dict(a=dict(type="Cascade", stages=dict(flicker=dict(type="Flicker")))))

    def __init__(self, *, cameras: Mapping[str, Any]) -> None:
        super().__init__()
        built = {name: GENERATORS.build(camera) for name, camera in cameras.items()}
        self.arguments["cameras"] = built  # so that a model file describes what was built
        self.cameras = nn.ModuleList(built.values())

    def forward(self, clean: Tensor) -> Tensor:
        choices = torch.randint(len(self.cameras), (len(clean),)).tolist()
        return torch.cat([self.cameras[choice](frame) for choice, frame in zip(choices, clean.split(1), strict=True)])


@RESTORERS.register_module()
class LinearFilter(Restorer):
    """One learned convolution: the baseline that any network must beat."""

    def __init__(self, *, size: int = 15) -> None:
        super().__init__()
        self.filter = nn.Conv2d(3, 3, size, padding="same", padding_mode="replicate")
        for parameter in self.filter.parameters():
            nn.init.zeros_(parameter)

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared + self.filter(prepared)


@ADAPTERS.register_module()
class AttentionTransfer(Adapter):
    """Asks the student's features to be strong where the teacher's are, whatever their widths."""

    def losses(self, student: Tensor, teacher: Tensor) -> dict[str, Tensor]:
        ours, theirs = (F.normalize(features.float().square().mean(1).flatten(1)) for features in (student, teacher))
        return {"attention": (ours - theirs).square().sum(1).mean()}


@SAMPLERS.register_module()
class TwoGuesses(Sampler):
    """Averages single steps at a lower and a higher timestep, which forgives a wrong noise estimate."""

    def __init__(self, *, spread: float = 1.3) -> None:
        super().__init__()
        self.spread = spread

    def forward(self, denoiser: Denoiser, degraded: Tensor, timestep: Tensor) -> Tensor:
        deviation = denoiser.deviations()[timestep]
        low, high = (denoiser.timestep(deviation * factor) for factor in (1 / self.spread, self.spread))
        return (denoiser.denoise(degraded, low) + denoiser.denoise(degraded, high)) / 2


@LOSSES.register_module()
class Edges(Loss):
    """Mean absolute error of the differences between neighbouring pixels."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        error = output - target
        return error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


@METRICS.register_module()
class WorstPatch(Metric):
    """PSNR of an image's worst patch, which shows the local failures that a mean hides."""

    def __init__(self, *, side: int = 32) -> None:
        super().__init__()
        self.side = side

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        errors = F.avg_pool2d((image - reference).square().mean(1), min(self.side, *image.shape[2:]))
        return -10 * errors.amax((1, 2)).clamp(min=1e-10).log10()
