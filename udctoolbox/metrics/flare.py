"""How well the surroundings of lamps are restored, which a whole frame's PSNR hardly shows."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS


@METRICS.register_module()
class Flare(Metric):
    """PSNR in dB around saturated lamps, scored as ``flare_psnr``; an image without one has no score.

    A lamp is a pixel of the reference with a channel at or above ``threshold``. The error is taken within
    ``radius_px`` of any lamp, but not on the lamps, where clipping hides it.
    """

    key = "flare_psnr"

    def __init__(self, *, threshold: float = 0.95, radius_px: int = 48) -> None:
        super().__init__()
        self.threshold, self.radius_px = threshold, radius_px

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        return self._score(image, reference, torch.tensor(True))

    def within(self, images: Sequence[Tensor], reference: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([self._score(image[None], reference[None], mask) for image in images])

    def _score(self, image: Tensor, reference: Tensor, mask: Tensor) -> Tensor:
        unlit = (reference.amax(1) < self.threshold).to(torch.uint8).cpu().numpy()
        distance = np.stack([cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for mask in unlit])
        around = torch.from_numpy((distance > 0) & (distance <= self.radius_px)).to(image.device) & mask
        error = ((image - reference).square().mean(1) * around).sum((1, 2)) / around.sum((1, 2))
        return -10 * error.clamp(min=1e-10).log10()
