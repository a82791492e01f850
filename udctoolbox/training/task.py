"""The interface of a kind of training."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from udctoolbox.core.component import Model
from udctoolbox.registry import ComponentRegistry
from udctoolbox.reports.page import Report

TASKS = ComponentRegistry("task", "udctoolbox.training.tasks")


@dataclass(frozen=True)
class Batch:
    """Matching crops (N, C, H, W). ``degraded`` has been through the task's ``prepare``."""

    degraded: Tensor
    clean: Tensor
    mask: Tensor | None = None
    """(N, 1, H, W): 1 where a pixel counts, and 0 where the halves do not show the same thing. By default all count."""
    overview: "Batch | None" = None
    """Each crop's whole frame, reduced, for a model that has an ``overview_cell``."""
    exact: Tensor | None = None
    """(N, 1, 1, 1), in an overview: 1 if the halves are known to share their exposure, as simulated ones do."""

    def tensors(self) -> list[Tensor]:
        own = [tensor for tensor in (self.degraded, self.clean, self.mask, self.exact) if tensor is not None]
        return own + (self.overview.tensors() if self.overview else [])

    def with_tensors(self, tensors: Iterable[Tensor]) -> "Batch":
        """A batch with the same fields, and these in the place of ``tensors()``."""
        rest = iter(tensors)
        degraded, clean, mask = next(rest), next(rest), None if self.mask is None else next(rest)
        exact = None if self.exact is None else next(rest)
        return Batch(degraded, clean, mask, self.overview and self.overview.with_tensors(rest), exact)

    def split(self, size: int) -> list["Batch"]:
        return [self.with_tensors(part) for part in zip(*(t.split(size) for t in self.tensors()), strict=True)]

    def inputs(self) -> tuple[Tensor, ...]:
        """The arguments of a restorer's ``forward``."""
        return (self.degraded, self.overview.degraded) if self.overview else (self.degraded,)

    def masked(self, output: Tensor, target: Tensor | None = None) -> Tensor:
        """The output with the target, by default ``clean``, in the pixels that do not count, so they cost nothing."""
        target = self.clean if target is None else target
        return output if self.mask is None else target.lerp(output.float(), self.mask)


Losses = dict[str, Tensor]
Update = Callable[[str, Callable[[Batch], Losses]], Losses]
"""``update(network, losses)`` draws a fresh batch and takes one optimiser step on the sum of its losses."""


@dataclass(frozen=True)
class Sample:
    """One validation image (C, H, W): what the model was given, what it made, and what it should have made."""

    source: Tensor
    output: Tensor
    target: Tensor
    baseline: Tensor
    """What the output must beat."""

    def cpu(self) -> "Sample":
        return Sample(*(image.cpu() for image in vars(self).values()))


class Task(nn.Module):
    """What one training step does. Batches, precision, accumulation, processes and resuming are the loop's job."""

    model: Model
    """What is validated and saved."""
    captions: ClassVar[tuple[str, str, str]] = ("degraded", "restored", "clean")
    baseline: ClassVar[str] = "the degraded input"
    replayable: ClassVar[bool] = False
    """Whether each step computes its losses in the same way, so that a GPU may record one and replay it."""

    @property
    def overview_cell(self) -> int | None:
        """The side of the cells of ``Batch.overview``, if the task needs one."""
        return getattr(self.model, "overview_cell", None)

    def networks(self) -> dict[str, nn.Module]:
        """The parts that are trained, each by an optimiser of its own. Every other child is frozen."""
        return {"model": self.model}

    def optimizer_config(self, network: str) -> dict[str, Any] | None:
        """A network's optimiser, if it is not the config's ``optimizer``."""
        return None

    def rate_share(self, parameter: nn.Parameter) -> float:
        """A parameter's learning rate over its optimiser's."""
        return 1.0

    def prepare(self, frame: Tensor) -> Tensor:
        """Whole-frame work on degraded frames (N, C, H, W), before they are cropped."""
        return frame

    def speed_up(self, *, compiled: bool) -> None:
        """Called once the task is on its device and the size of a pass is known."""

    def train_step(self, update: Update) -> Losses:
        """Call ``update`` once or more, and return the losses to log."""
        raise NotImplementedError

    def predict(self, model: Model, degraded: Tensor, clean: Tensor) -> Sample:
        """Apply ``model``, which is the trained one or its average, to a whole pair (C, H, W)."""
        raise NotImplementedError

    def check(self, channels: int, crop_size: int) -> None:
        """Refuse data that the networks cannot take."""

    def describe(self, report: Report, samples: Sequence[Sample]) -> dict[str, Any]:
        """Add the task's own findings to the report, and return those that belong in ``result.json``."""
        return {}

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        for network in self.networks().values():
            network.train(mode)
        self.training = mode
        return self
