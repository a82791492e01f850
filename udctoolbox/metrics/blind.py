"""Metrics that need no clean image. deepinv, of the extra ``quality``, computes them."""

import math
from collections.abc import Callable
from functools import cached_property
from importlib.resources import files
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from udctoolbox.core.host import keeping_environment
from udctoolbox.errors import InputError, missing_extra
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

PRISTINE = files("udctoolbox.metrics") / "weights" / "niqe.safetensors"
PATCH = 96  # pixels a side, as in the paper


def deepinv_niqe(weights: str | None) -> Any:
    """NIQE with its authors' settings: on rounded luma from 0 to 255, and in float64 like their code."""
    try:
        with keeping_environment():
            from deepinv.loss.metric import NIQE
    except ModuleNotFoundError as error:
        raise missing_extra("NIQE", "quality") from error
    from deepinv.utils import DownloadError

    try:
        return NIQE(weights, round_tensor=True, patch_size=PATCH, dtype=torch.float64)
    except DownloadError as error:
        raise OSError(f"Cannot download the model of NIQELive: {error}") from error


@METRICS.register_module()
class NIQEOpen(Metric):
    """Distance from the statistics of natural photos (Mittal et al. 2013), with a model of openly licensed ones.

    It does not apply to an image with fewer than two patches of 96x96 pixels that have any texture.
    """

    key = "niqe_open"
    higher_is_better = needs_reference = False
    needs_srgb = True

    @cached_property
    def library(self) -> Callable[[Tensor], Tensor]:
        """It is built on first use, and stays on the CPU."""
        niqe, pristine = deepinv_niqe(None), load(PRISTINE.read_bytes())
        niqe.mu_p, niqe.cov_p = pristine["mean"], pristine["covariance"]
        return niqe.metric

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        if (channels := image.shape[1]) not in (1, 3):
            raise InputError(f"NIQE needs grey or RGB images, not {channels} channels.")
        return torch.tensor([self._score(one) for one in image.split(1)], device=image.device)

    def _score(self, image: Tensor) -> float:
        if (image.shape[2] // PATCH) * (image.shape[3] // PATCH) < 2:
            return math.nan
        try:
            return float(self.library(255 * image.cpu().double().clamp(0, 1)))
        except torch.linalg.LinAlgError:  # the covariance of fewer than two patches is NaN
            return math.nan


@METRICS.register_module()
class NIQELive(NIQEOpen):
    """NIQE with its authors' model of natural photos, as in published tables. deepinv downloads that on first use."""

    key = "niqe_live"

    @cached_property
    def library(self) -> Callable[[Tensor], Tensor]:
        return deepinv_niqe("download").metric
