"""Fitting the sensor to what the optics leave unexplained."""

import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor

from udctoolbox.camera.noise import REACH, FittedNoise
from udctoolbox.camera.optics import clipping
from udctoolbox.layers.grids import enlarge, shrink, size_of, unwrap, wrap

_BLOCK, _LAGS, _HOT_DEVIATIONS = 8, 3, 5.0


def flat_residual(
    degraded: Tensor, predicted: Tensor, peak: float, valid: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The residual without its smooth part, and a mask (N, 1, H, W) of the unclipped half with the least detail.

    Errors of the optics gather at edges, and would pass for noise there.
    """
    size, residual = size_of(degraded), degraded - predicted
    residual = residual - enlarge(shrink(residual, 2 * _BLOCK), 2 * _BLOCK, size)
    mean = shrink(predicted, _BLOCK)
    detail = (shrink(predicted.square(), _BLOCK) - mean.square()) / (mean.abs() + mean.abs().mean() / 4 + 1e-6)
    detail = detail.mean(1, keepdim=True) + 1e9 * shrink(clipping(predicted / peak), _BLOCK).amax(1, keepdim=True)
    if valid is not None:
        detail = detail + 1e12 * (shrink(valid.float(), _BLOCK) < 1)
    flat = (detail <= detail.flatten(1).quantile(0.5, 1, interpolation="lower").view(-1, 1, 1, 1)) & (detail < 1e11)
    return residual, F.interpolate(flat.float(), scale_factor=_BLOCK)[..., : size[0], : size[1]]


def noise_by_level(
    sensor: FittedNoise, signal: Tensor, residual: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For the pixels nearest to each knot (C, knots): their mean signal, their variance and their number."""
    channels, knots = sensor.curve.shape
    index = (sensor.position(signal).round().long() + knots * torch.arange(channels)[:, None, None]).flatten()

    def total(values: Tensor) -> Tensor:
        return index.bincount((values * mask).flatten().double(), channels * knots).view(channels, knots).float()

    count = total(torch.ones_like(signal))
    return total(signal) / count.clamp(min=1), total(residual.square()) / count.clamp(min=1), count


def fit_noise(degraded: Tensor, predicted: Tensor, peak: float, valid: Tensor | None = None) -> FittedNoise:
    """The sensor that turns the noise-free frames (N, C, H, W) into ones like the real. All are on the CPU."""
    height, width = (n // 2 * 2 for n in size_of(degraded))
    degraded, predicted = degraded[..., :height, :width], predicted[..., :height, :width]
    sensor = FittedNoise(channels=degraded.shape[1], peak=peak, levels=_levels(degraded))
    predicted = predicted.clamp(max=peak)
    if valid is not None:
        valid = valid[..., :height, :width]
        predicted = predicted.where(valid, degraded)
    residual, mask = flat_residual(degraded, predicted, peak, valid)
    rounding = 1 / (12 * sensor.levels**2) if sensor.levels else 0.0
    ordinary = mask
    for _ in range(2):  # the second pass is without the hot pixels that the first finds
        sensor.curve = _curve(sensor, *noise_by_level(sensor, predicted, residual, ordinary))
        sites = F.pixel_unshuffle(residual / sensor.variance(predicted).sqrt(), 2)
        kept = ordinary[..., ::2, ::2]
        deviation = ((sites * kept).square().sum((0, 2, 3), keepdim=True) / kept.sum().clamp(min=1)).sqrt()
        outliers = (sites.abs() > _HOT_DEVIATIONS * deviation).any(1, keepdim=True).float()
        ordinary = mask * (1 - F.interpolate(F.max_pool2d(outliers, 3, 1, 1), scale_factor=2))
    # The few blocks around lamps must not make the inverse smooth the whole frame.
    excess = shrink(residual.square().mean(1, keepdim=True), 32) / sensor.variance(predicted).mean()
    sensor.misfit = excess.clamp(max=4 * excess.median()).mean().clamp(1, 100)
    covariance = _covariance(sites, ordinary[..., ::2, ::2])
    sensor.correlation = _square_root(covariance)
    sensor.curve = (sensor.curve - rounding).maximum(sensor.curve / 10)

    highest = F.max_pool2d(residual.amax(1, keepdim=True), 5, 1, 2)
    hot = (F.pixel_unshuffle(mask * (residual == highest), 2) > 0) & (sites > _HOT_DEVIATIONS * deviation)
    if hot.any():
        sensor.hot_rate = hot.sum((0, 2, 3)) / (mask.sum() / 4)
        count = len(sensor.hot_height)
        sensor.hot_height = F.pixel_unshuffle(residual, 2)[hot].quantile((torch.arange(count) + 0.5) / count)
        # Demosaicing spreads a hot pixel as it spreads that site's noise: by their regression coefficients.
        near = covariance[..., _LAGS - REACH : _LAGS + REACH + 1, _LAGS - REACH : _LAGS + REACH + 1]
        sensor.hot_footprint = near.flip(2, 3) / near[..., REACH, REACH].diagonal().clamp(min=1e-6)[:, None, None]
    return sensor


def _levels(frames: Tensor) -> int:
    sample = frames[..., ::7, ::7]
    return next((n for n in (255, 65535) if (sample * n - (sample * n).round()).abs().max() < 0.01), 0)


def _curve(sensor: FittedNoise, signal: Tensor, variance: Tensor, count: Tensor) -> Tensor:
    """Read and shot noise, corrected by the measured variance at each level that has enough pixels."""
    rows = []
    for level, measured, pixels in zip(signal, variance + 1e-14, count, strict=True):
        weight = pixels.clamp(max=1e4).sqrt() / measured
        terms = torch.stack([weight, weight * level.clamp(min=0)], 1)
        read, shot = nnls(terms.double().numpy(), (measured * weight).double().numpy())[0]
        trust = pixels / (pixels + 2000)
        correction = measured / (read + shot * level.clamp(min=0) + 1e-14)
        rows.append((read + shot * sensor.knots() + 1e-14) * (1 + trust * (correction - 1)))
    return torch.stack(rows)


def _covariance(sites: Tensor, mask: Tensor) -> Tensor:
    """Entry (a, b, lag) is the mean of site ``a`` at ``x + lag`` times site ``b`` at ``x``."""
    padded, padded_mask = (F.pad(image, (_LAGS,) * 4) for image in (sites * mask, mask))
    height, width = size_of(sites)
    centre = (sites * mask).flatten(2).mT
    covariance = sites.new_zeros(sites.shape[1], sites.shape[1], 2 * _LAGS + 1, 2 * _LAGS + 1)
    for top in range(_LAGS + 1):
        for left in range(2 * _LAGS + 1):
            moved, moved_mask = (image[..., top : top + height, left : left + width] for image in (padded, padded_mask))
            products = (moved.flatten(2) @ centre).sum(0) / (moved_mask * mask).sum().clamp(min=1)
            covariance[..., top, left], covariance[..., -1 - top, -1 - left] = products, products.T
    return covariance


def _square_root(covariance: Tensor) -> Tensor:
    """A short filter that gives white noise this covariance."""
    values, vectors = torch.linalg.eigh(torch.fft.rfft2(wrap(covariance.double(), (16, 16))).permute(2, 3, 0, 1))
    root = (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mH
    kernel = unwrap(torch.fft.irfft2(root.permute(2, 3, 0, 1), (16, 16)), REACH).flip(2, 3).float()
    wanted = covariance[..., _LAGS, _LAGS].diagonal()
    return kernel * (wanted / kernel.square().sum((1, 2, 3)).clamp(min=1e-12)).sqrt().view(-1, 1, 1, 1)
