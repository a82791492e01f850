"""The interface of a metric."""

from collections.abc import Sequence

import torch
from torch import Tensor

from udctoolbox.core.component import Component
from udctoolbox.registry import METRICS


class Metric(Component):
    """Scores each image of a batch (N, C, H, W) against its reference, and returns (N,).

    NaN says that the score does not apply to that reference; the image then has no part in the mean.
    """

    registry = METRICS
    higher_is_better: bool = True
    key: str | None = None
    """The score's name in results; by default the registered name in lower case."""
    needs_reference: bool = True
    """Without this need, it also scores captures that have no clean image. Its ``reference`` is then the capture."""
    needs_srgb: bool = False
    """Whether pairs whose files declare linear values are converted to sRGB for it."""
    pixelwise: bool = False
    """Whether the score ignores where pixels lie, so that any selection of them can be scored as one row."""

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        raise NotImplementedError

    def against(self, images: Sequence[Tensor], reference: Tensor) -> Tensor:
        """The scores of several images (C, H, W) of one reference. Override it if they can share work."""
        return torch.cat([self(image[None], reference[None]) for image in images])

    def within(self, images: Sequence[Tensor], reference: Tensor, mask: Tensor) -> Tensor:
        """As ``against``, but only the pixels where ``mask`` (H, W) is true count.

        A metric that is not ``pixelwise`` gets the reference's values in all other pixels, so that they hold no error.
        One that averages over the frame should override this to divide by the area that counts.
        """
        if self.pixelwise:
            return self.against([image[:, mask][:, None] for image in images], reference[:, mask][:, None])
        return self.against([image.where(mask, reference) for image in images], reference)
