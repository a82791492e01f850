"""Measuring how far single captures stray from the mean camera."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.calibration.core import detail
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import shrink, size_of

# A fit absorbs most of its own pairs' deviations. These floors are about what held-out pairs of UDC 2020 show: by frame
# and within a frame for shift and blur, and of exposure and white balance for the gain.
_LEAST_SHIFT_PX, _LEAST_BLUR_PX2, _LEAST_GAIN, _LEAST_HAZE = (0.07, 0.15), (0.08, 0.12), (0.01, 0.007), 0.005
_HELD_OUT_RATIO = 3.0
"""How many times the smooth error of a held-out pair exceeds that of a fitted one, on UDC 2020's P-OLED."""


def measure(degraded: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair's shift and change of blur variance, down and right (N, 4), and their variance within a frame (4,).

    To first order a shift adds the prediction's slope to it, and blur adds its curvature.
    """
    block = max(16, min(size_of(degraded)) // 8)
    whole, within = [], []
    for seen, expected in zip(degraded, predicted, strict=True):
        # Demosaicing's artefacts near the Nyquist frequency say nothing about the PSF.
        images = detail(F.avg_pool2d(torch.stack([expected, seen - expected]).mean(1, keepdim=True), 2, 1))
        image, residual = images[0, 0], images[1, 0, 1:-1, 1:-1]
        centre, (above, below) = image[1:-1, 1:-1], (image[:-2, 1:-1], image[2:, 1:-1])
        left, right = image[1:-1, :-2], image[1:-1, 2:]
        terms = torch.stack([above - below, left - right, above + below - 2 * centre, left + right - 2 * centre]) / 2
        evidence, weight = (shrink(values, block).flatten(1) for values in (terms * residual, terms.square()))
        total = weight.sum(1, keepdim=True) + 1e-20
        mean = evidence.sum(1, keepdim=True) / total
        chance = 8 * shrink(residual.square()[None], block).flatten(1) / block**2  # what noise alone would explain
        excess = (evidence - mean * weight).square() / (weight + 1e-20) - chance
        whole.append(mean[:, 0])
        within.append(excess.sum(1) / total[:, 0])
    return torch.stack(whole), torch.stack(within).mean(0).clamp(min=0)


def fit_jitter(optics: FittedOptics, degraded: Tensor, predicted: Tensor, gains: Tensor) -> None:
    """Set the optics' jitter from the fitted frames and every pair's gain (N, C)."""
    whole, within = measure(degraded, predicted)
    spread = torch.stack([whole.square().sum(0) / max(1, len(whole) - 1), within]).sqrt()
    optics.shift_jitter = spread[:, :2].maximum(spread.new_tensor(_LEAST_SHIFT_PX)[:, None]).clamp(max=1)
    optics.blur_jitter = spread[:, 2:].maximum(spread.new_tensor(_LEAST_BLUR_PX2)[:, None]).clamp(max=0.3)
    block = max(8, min(size_of(degraded)) // 16)
    seen, expected = (optics.to_light(shrink(frames, block)) for frames in (degraded, predicted))
    smooth_error = (seen - expected).abs().median() * 1.48 / expected.mean().clamp(min=1e-6)
    haze = optics.haze()
    veil = float((haze.kernel.sum((1, 2)) * haze.shading.mean((1, 2))).mean())
    share = veil / max(veil + float(optics.core[0].sum((1, 2)).mean()), 1e-6)
    optics.haze_jitter = (_HELD_OUT_RATIO * smooth_error / max(share, 0.05)).clamp(_LEAST_HAZE, 0.3)
    exposure = gains.log().mean(1, keepdim=True)
    deviations = [(part - part.mean(0)).square().mean(1).sum() for part in (exposure, gains.log() - exposure)]
    optics.exposure_jitter = (
        (torch.stack(deviations) / max(1, len(gains) - 1)).sqrt().maximum(gains.new_tensor(_LEAST_GAIN))
    )
