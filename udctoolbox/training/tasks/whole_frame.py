"""Training a restorer that sees an overview of the whole frame."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.camera.optics import CLIPPED
from udctoolbox.core.console import note
from udctoolbox.errors import InputError
from udctoolbox.restorers.whole_frame import WholeFrameGuided
from udctoolbox.training.task import TASKS, Batch, Losses
from udctoolbox.training.tasks.supervised import Supervised
from udctoolbox.zoo.loading import load_as

_GREY_LAMP = 2.0  # the factor on a lamp's error. Without it, a lamp whose outline is uncertain is painted over


@TASKS.register_module()
class WholeFrame(Supervised):
    """Minimises ``losses`` on the crops and, times ``overview_weight``, on the overviews of their frames.

    The halves of real pairs differ in exposure and white balance, which a network could only memorise. So their targets
    are first given the gains of the model's own overview. The overview is also compared with its target as it is, which
    teaches the mean gain. Where the target is white, a brighter output is no error and a darker one counts double, so
    that lamps come out white.

    Much of a frame's wide error cannot be told from its scene, and a run that sees few frames learns it by heart. So
    a crop's mean error has only the weight ``crop_mean``, and ``overview_rate`` scales the overview's learning rate.

    ``start`` names a model, of any camera, whose networks give the first weights.
    """

    model: WholeFrameGuided

    def __init__(
        self,
        *,
        model: Any,
        losses: dict[str, Any],
        start: str | None = None,
        overview_weight: float = 0.2,
        overview_rate: float = 1.0,
        crop_mean: float = 0.2,
    ) -> None:
        super().__init__(model=model, losses=losses)
        if not isinstance(self.model, WholeFrameGuided):
            raise InputError(f"{type(self.model).__name__} sees no overview. Train it with the task Supervised.")
        self.overview_weight, self.overview_rate, self.crop_mean = overview_weight, overview_rate, crop_mean
        if start is not None and self.model is not model:  # a model that was loaded has its own weights
            weights = load_as(WholeFrameGuided, start).network_state()
            if {n: w.shape for n, w in weights.items()} == {n: w.shape for n, w in self.model.network_state().items()}:
                self.model.load_state_dict(weights, strict=False)
            else:
                note(f"{start} has other widths or channels than this model, so training starts from random weights.")

    def rate_share(self, parameter: nn.Parameter) -> float:
        name = next(name for name, own in self.model.named_parameters() if own is parameter)
        if name.startswith("overview.head"):  # too few weights to learn frames by heart, and they remove a bias
            return max(self.overview_rate, 0.3)
        return self.overview_rate if name.startswith("overview") else 1.0

    def losses(self, batch: Batch) -> Losses:
        model, whole = self.model, batch.overview
        assert whole and whole.exact is not None
        correction, context = model.overview(whole.degraded[:, :-1])
        coarse = model.corrected(whole.degraded, correction) * whole.degraded[:, -1:]
        restored = model.refine(batch.degraded, whole.degraded, correction, context)
        means = [image.mean((2, 3), keepdim=True).clamp(min=1e-3) for image in (whole.masked(coarse), whole.clean)]
        gain = (means[0] / means[1]).detach().clamp(2 / 3, 3 / 2) ** (1 - whole.exact)
        losses = self._compare(batch, restored, gain, self.crop_mean)
        for prefix, factor in (("overview", gain), ("exposure", torch.ones_like(gain))):
            for name, value in self._compare(whole, coarse, factor).items():
                losses[f"{prefix}.{name}"] = self.overview_weight * value
        return losses

    def _compare(self, batch: Batch, output: Tensor, gain: Tensor, mean_weight: float = 1.0) -> Losses:
        peak = self.model.camera.optics.peak
        white = batch.clean >= CLIPPED * peak
        target = torch.where(white, batch.clean, (batch.clean * gain).clamp(max=peak))
        # At a lamp's edge the factor would only make the lamp grow.
        factor = _GREY_LAMP - (_GREY_LAMP - 1) * F.max_pool2d((~white).to(target), 5, 1, 2)
        output = torch.where(white, target - factor * (target - output).clamp(min=0), output)
        output = batch.masked(output, target)
        return self.criteria(output - (1 - mean_weight**0.5) * (output - target).mean((2, 3), keepdim=True), target)
