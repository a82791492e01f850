"""Fitting the PSF's core: weighted least squares on tiles, under a prior that learns where the kernel has light."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import irfft2, rfft2

from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import enlarge, polynomials, shrink, size_of, unwrap, wrap
from udctoolbox.layers.solvers import conjugate_gradients

_CORRELATED_PIXELS = 4.0  # demosaicing makes about this many neighbours share their noise


def detail(image: Tensor) -> Tensor:
    """A high-pass filter. The core is fitted to high frequencies alone, and the haze to low ones."""
    smooth = shrink(image, 8)
    for _ in range(2):
        smooth = F.avg_pool2d(smooth, 3, 1, 1, count_include_pad=False)
    return image - enlarge(smooth, 8, size_of(image))


def fit_core(
    optics: FittedOptics, frames: Iterable[tuple[Tensor, Tensor, Tensor]], share: float, rounds: int, first: bool
) -> None:
    """Improve ``optics.core`` so that it maps each frame's scene to its target.

    Args:
        frames: Scene, target and weight of each pair, all (1, C, H, W).
        share: Of each frame's tiles that are used, which bounds the work.
        first: Whether the present core says nothing about where the light is.
    """
    tiling, radius = optics.tiling, optics.radius
    side = (tiling.side, tiling.side)
    positions = polynomials(tiling.positions(optics.core.device), optics.degree).flatten(0, 1)
    inner = F.pad(optics.core.new_ones([tiling.side - 2 * tiling.radius] * 2), (tiling.radius,) * 4)
    generator = torch.Generator().manual_seed(0)
    parts = []
    for scene, target, weight in frames:
        chosen = torch.randperm(len(positions), generator=generator)[: max(1, round(share * len(positions)))]
        rows, columns = chosen // tiling.shape[1], chosen % tiling.shape[1]
        tiles = [tiling.cut(detail(image))[0, rows, columns] for image in (scene, target)]
        tiles.append(tiling.cut(weight)[0, rows, columns])
        parts.append((tiles[0], tiles[1], tiles[2] * inner, positions[chosen]))
        del scene, target, weight  # before the next frame is made
    scene, target, weight, basis = (torch.cat(part) for part in zip(*parts, strict=True))
    del parts
    spectra = rfft2(scene)
    # The normal matrix is nearly a convolution: for each frequency, one small matrix over the polynomials.
    power = torch.view_as_real(rfft2(scene * weight.sqrt())).square().sum(-1)
    normal = torch.tensordot((basis[:, :, None] * basis[:, None]).permute(1, 2, 0), power, 1)
    normal = _halve(normal)

    def blur(kernels: Tensor) -> Tensor:
        transfer = torch.tensordot(basis, torch.view_as_real(rfft2(wrap(kernels, side))), 1)
        return irfft2(torch.view_as_complex(transfer).mul_(spectra), side)

    def total(values: Tensor) -> Tensor:
        return values.sum((0, 2, 3), keepdim=True)

    core = optics.core
    if first:  # start from a point
        core = torch.zeros_like(core)
        gain = total(weight * scene * target) / total(weight * scene.square()).clamp(min=1e-20)
        core[0, :, radius, radius] = gain.flatten()
    # Even without noise, the prior must keep hold of the low frequencies, which the data here do not show.
    least = 1e-3 * total(weight * target.square())
    residual = target - blur(core)
    for index in range(rounds):
        weighted = weight * residual
        variance = (total(weighted * residual) + least) / total((weight > 0).float()).clamp(min=1) + 1e-12
        if index or not first:  # flare, motion and hot pixels must not steer the fit
            weighted = weighted / (1 + weighted * residual / (25 * variance)).sqrt()
        correlation = torch.tensordot(basis.T, torch.view_as_real(rfft2(weighted).mul_(spectra.conj())), 1)
        gradient = unwrap(irfft2(torch.view_as_complex(correlation), side), radius)
        stiffness = _CORRELATED_PIXELS * variance / _prior_variance(core, first and not index)
        step = solve(normal, stiffness, gradient - stiffness * core)
        change = blur(step)
        curvature = total(weight * change.square()) + total(stiffness * step.square())
        length = total(step * (gradient - stiffness * core)) / curvature.clamp(min=1e-30)
        core, residual = core + length * step, residual - length * change
    optics.core = core


def _halve(power: Tensor) -> Tensor:
    """A smoothed power spectrum on a grid of half the side, which is still twice the kernel's."""
    rows = power[..., ::2, :] / 2 + (power[..., 1::2, :] + power[..., 1::2, :].roll(1, -2)) / 4
    odd = torch.cat([rows[..., 1:2], rows[..., 1::2], rows[..., -2:-1]], -1)
    return rows[..., ::2] / 2 + (odd[..., 1:] + odd[..., :-1]) / 4


def _prior_variance(core: Tensor, unknown: bool) -> Tensor:
    """How large each tap may be: about as large as it and its neighbours, in all channels, were last found to be."""
    if unknown:
        return torch.cat([core[:1].square() + 1e-3, torch.full_like(core[1:], 1e-6)])
    energy = core.square()
    energy = (energy + energy.mean(1, keepdim=True)) / 2
    energy = (energy + F.avg_pool2d(energy, 3, 1, 1)) / 2
    varying = energy[1:].mean(0, keepdim=True) + 0.003 * energy[:1]
    return torch.cat([energy[:1], (energy[1:] + varying) / 2]) + 1e-12


def solve(normal: Tensor, stiffness: Tensor, right: Tensor, steps: int = 40) -> Tensor:
    """Preconditioned conjugate gradients on ``(normal + stiffness) x = right``, each channel by itself."""
    side, taps = (normal.shape[-2], normal.shape[-2]), right.shape[-1]
    diagonal = normal.diagonal().movedim(-1, 0)
    typical = diagonal.mean((-2, -1), keepdim=True) + 1e-20
    scale = (1 + stiffness / (0.1 * typical)).rsqrt()
    inverse = 1 / (diagonal + 0.03 * typical)
    paired = normal[..., None].expand(*normal.shape, 2).contiguous()

    def multiply(x: Tensor) -> Tensor:
        spectra = torch.view_as_real(rfft2(x, side))
        product = torch.zeros_like(spectra)
        for row, spectrum in zip(paired, spectra, strict=True):
            product.addcmul_(row, spectrum)
        return irfft2(torch.view_as_complex(product), side)[..., :taps, :taps] + stiffness * x

    def precondition(x: Tensor) -> Tensor:
        return scale * irfft2(rfft2(scale * x, side) * inverse, side)[..., :taps, :taps]

    return conjugate_gradients(multiply, right, steps, (0, 2, 3), precondition)
