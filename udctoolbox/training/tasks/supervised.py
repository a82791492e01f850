"""Training a restorer on pairs."""

from typing import Any

from torch import Tensor

from udctoolbox.camera.deblocking import deblock
from udctoolbox.camera.model import camera_in
from udctoolbox.core.component import Model
from udctoolbox.errors import InputError
from udctoolbox.inference.images import restore_frames
from udctoolbox.inference.runtime import Runtime
from udctoolbox.losses.base import WeightedLosses
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.training.task import TASKS, Batch, Losses, Sample, Task, Update


@TASKS.register_module()
class Supervised(Task):
    """Minimises weighted losses between the restored and the clean crop."""

    model: Restorer
    replayable = True
    compiled = False

    def __init__(self, *, model: Any, losses: dict[str, Any]) -> None:
        super().__init__()
        self.model = RESTORERS.build(model)
        self.criteria = WeightedLosses(losses)
        if not self.criteria.losses:
            raise InputError("task.losses is empty. Give at least one, such as dict(l1=dict(type='L1')).")

    def prepare(self, frame: Tensor) -> Tensor:
        return self.model.prepare(deblocked(self.model, frame))

    def speed_up(self, *, compiled: bool) -> None:
        self.compiled = compiled
        self.model.speed_up_training(compiled=compiled)

    def train_step(self, update: Update) -> Losses:
        return update("model", self.losses)

    def losses(self, batch: Batch) -> Losses:
        return self.criteria(batch.masked(self.model(*batch.inputs())), batch.clean)

    def predict(self, model: Model, degraded: Tensor, clean: Tensor) -> Sample:
        assert isinstance(model, Restorer)
        runtime = Runtime(compiled=self.compiled if degraded.is_cpu else None)  # so that a resumed run scores the same
        return Sample(degraded, restore_frames(model, degraded[None], runtime)[0], clean, baseline=degraded)

    def check(self, channels: int, crop_size: int) -> None:
        check_restorer(self.model, channels, crop_size)


def deblocked(model: Restorer, frame: Tensor) -> Tensor:
    """Frames as ``restore`` hands them to a model that holds a camera: without the artefacts of JPEG."""
    camera = camera_in(model)
    return frame if camera is None else deblock(camera, frame)


def check_restorer(model: Restorer, channels: int, crop_size: int) -> None:
    name = type(model).__name__
    if channels != model.channels:
        raise InputError(f"The images have {channels} channels, but {name} takes {model.channels}. Set its `channels`.")
    if crop_size % model.multiple or crop_size < model.min_size:
        raise InputError(f"For {name}, crop_size must be a multiple of {model.multiple} and at least {model.min_size}.")
