"""How much a clip's error changes from one frame to the next."""

import torch
from torch import Tensor

from udctoolbox.layers.flow import Flow, warp

_FOLLOWED = 0.04  # the clean frames agree this well, along the flow, where nothing is uncovered
_CUT = 0.5  # a frame of which less than this share can be followed starts a new shot


class Flicker:
    """The mean of ``|e_t - warp(e_(t-1))|`` in 8-bit levels, where ``e`` is a frame less its clean one.

    This is the warping error of Lai et al. (2018, "Learning blind video temporal consistency"), taken of the error so
    that what changes in the scene itself does not count. The optical flow is the clean clip's, and pixels that it
    cannot follow are left out. A clip that is frozen or smeared therefore scores badly, as a noisy one does.
    """

    def __init__(self) -> None:
        self._flow = Flow(careful=True)
        self._before: Tensor | None = None

    def __call__(self, images: list[Tensor], reference: Tensor) -> list[float | None]:
        """The scores of the next frame (C, H, W) of several clips. The first frame of a shot has none."""
        now = torch.stack([reference, *(image - reference for image in images)])
        before, self._before, flow = self._before, now, self._flow(reference[None])
        if before is None or flow is None:
            return [None] * len(images)
        change = (now - warp(before, flow)).abs_().mean(1)
        followed = change[0] < _FOLLOWED
        if followed.float().mean() < _CUT:
            return [None] * len(images)
        return list((255 * (change[1:] * followed).sum((1, 2)) / followed.sum()).tolist())
