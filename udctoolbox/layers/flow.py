"""Optical flow between the frames of a clip, by dense inverse search (Kroeger et al. 2016), and warping along it."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.layers.grids import size_of
from udctoolbox.layers.pyramids import as_arrays, empty_for, halve, local_mean, rescale, suits_opencv

_MOST_PIXELS = 150_000  # frames are halved to this size, which also averages their noise away
_LEAST_SIDE = 48  # DIS needs room for its pyramid
_MARGIN = 1.25  # by which a flow must fit better than none: it follows the noise a little, and warping smooths that


class Flow:
    """Follows the frames (1, C, H, W) of one clip. The flow is found on the CPU, on a reduced copy."""

    def __init__(self, careful: bool = False) -> None:
        presets = cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST, cv2.DISOPTICAL_FLOW_PRESET_MEDIUM
        self._search = cv2.DISOpticalFlow.create(presets[careful])
        self._search.setFinestScale(0 if careful else 1)
        if not careful:  # a little smoothing keeps the flow from following the noise
            self._search.setVariationalRefinementIterations(3)
            self._search.setVariationalRefinementAlpha(40)
        self._careful = careful
        self._before: np.ndarray | None = None

    def __call__(self, frame: Tensor) -> Tensor | None:
        """(1, 2, h, w): the step in x and y to where each point was in the frame before. The frame is 2 across."""
        while frame[0, 0].numel() > _MOST_PIXELS:
            frame = halve(frame)
        height, width = (max(side, _LEAST_SIDE) for side in size_of(frame))
        light = rescale(frame, (height, width)).mean(1)[0].cpu().numpy()
        grey = cv2.convertScaleAbs(np.sqrt(light.clip(min=0)), alpha=255)  # shadows need their share of the 8 bits
        before, self._before = self._before, grey
        if before is None:
            return None
        steps = self._search.calc(grey, before, None) * np.float32([2 / width, 2 / height])  # type: ignore
        flow = torch.from_numpy(steps).permute(2, 0, 1)[None].contiguous()
        return (flow if self._careful else _where_it_helps(flow, before, grey)).to(frame.device)


def _where_it_helps(flow: Tensor, before: np.ndarray, now: np.ndarray) -> Tensor:
    """Zero where standing still fits as well. DIS drags a plain background along with what moves in front of it."""
    earlier, later = (torch.from_numpy(grey).float()[None, None] for grey in (before, now))
    changes = torch.cat([earlier, warp(earlier, flow)], 1).sub_(later)
    still, moving = local_mean(halve(changes.square_())).unbind(1)
    return flow * rescale((still > _MARGIN * moving).float()[None], size_of(flow))


def warp(images: Tensor, flow: Tensor) -> Tensor:
    """Earlier images (N, C, H, W) of any size, moved along a ``Flow``'s result. Their edges are continued."""
    height, width = size_of(images)
    if not suits_opencv(images):
        down, across = ((torch.arange(n, device=flow.device) + 0.5) * (2 / n) - 1 for n in (height, width))
        x, y = rescale(flow, (height, width))[0]
        grid = torch.stack([x + across, y + down[:, None]], 2).expand(len(images), -1, -1, -1)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # OpenCV is several times as fast.
    x, y = (cv2.resize(flow[0, axis].numpy() * (n / 2), (width, height)) for axis, n in enumerate((width, height)))
    x += np.arange(width, dtype=np.float32)
    y += np.arange(height, dtype=np.float32)[:, None]
    result = empty_for(images, (height, width))
    for source, target in zip(as_arrays(images), as_arrays(result), strict=True):
        cv2.remap(source, x, y, cv2.INTER_LINEAR, target, cv2.BORDER_REPLICATE)
    return result
