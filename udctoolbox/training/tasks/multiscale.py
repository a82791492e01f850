"""Training a restorer that gives an image at several scales."""

import torch.nn.functional as F

from udctoolbox.errors import InputError
from udctoolbox.training.task import TASKS, Batch, Losses
from udctoolbox.training.tasks.supervised import Supervised


@TASKS.register_module()
class MultiScale(Supervised):
    """Sums the losses over the images of the model's ``pyramid``, each against the clean crop averaged to its size."""

    def losses(self, batch: Batch) -> Losses:
        terms = []
        for image in self.model.pyramid(batch.degraded):  # type: ignore[operator]
            factor = batch.clean.shape[-1] // image.shape[-1]
            small = batch.with_tensors(F.avg_pool2d(tensor, factor) for tensor in batch.tensors())
            terms.append(self.criteria(small.masked(image), small.clean))
        return {name: sum((term[name] for term in terms[1:]), value) for name, value in terms[0].items()}

    def check(self, channels: int, crop_size: int) -> None:
        if not hasattr(self.model, "pyramid"):
            raise InputError(f"{type(self.model).__name__} has one output. Train it with the task Supervised.")
        super().check(channels, crop_size)
