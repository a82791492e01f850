"""Inverting a calibrated camera over the whole frame, in a fixed number of steps that export to ONNX."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.derived import derived
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import enlarge, mix, shrink, window

_HAZE_STEPS, _HAZE_RELAXATION = 6, 0.8
_GREY = 0.9
"""The prior's belief that detail is shared by the channels. It lets one fill in what the PSF erased in another."""


def invert(
    optics: FittedOptics, sensor: FittedNoise, frame: Tensor, penalties: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """See ``Camera.invert``."""
    sharp = dehaze(optics, optics.to_light(frame))
    estimates = deblur(optics, sharp, noise_variance(optics, sensor, frame), penalties)
    return finish(optics, estimates), finish(optics, sharp / core_sum(optics))


def core_sum(optics: FittedOptics) -> Tensor:
    """The share (C, 1, 1) of a scene's light that ``dehaze`` leaves."""
    return optics.core[0].sum((1, 2), keepdim=True).clamp(min=0.02 * optics.core[0].abs().sum() / 3)


def finish(optics: FittedOptics, light: Tensor) -> Tensor:
    """An estimate of the light as a clean image: through the tone curve, and without the PSF's offset."""
    if optics.space != "linear" or optics.tone:  # a tone curve is steep below zero
        light = optics.from_light(light.clamp(min=-0.01))
    return optics.displace(light, -1)


def noise_variance(optics: FittedOptics, sensor: FittedNoise, frame: Tensor) -> Tensor:
    """The mean variance (N, C) of each frame's noise, in the units of the dehazed frame."""
    level = shrink(frame, 16).clamp(max=optics.peak)
    rounding = 1 / (12 * sensor.levels**2) if sensor.levels else 1e-10
    deviation = (sensor.variance(level) * sensor.misfit + rounding).sqrt()
    spread = optics.to_light(level + deviation) - optics.to_light(level)
    return spread.square().mean((2, 3)) / optics.cell_gain().mean((2, 3)).square()


@derived
def _on_cells(optics: FittedOptics) -> tuple[Tensor, Tensor, Tensor]:
    """The mean core's spectrum, its gain's variation over the frame, and the spectrum that undoes core and haze."""
    haze = optics.haze()
    core = haze.core(optics)
    variation = optics.core_gain(haze.size) - optics.core[0].sum((1, 2), keepdim=True)
    # ONNX has no complex numbers, so anything but a product is done on pairs of reals.
    total = torch.view_as_real(core) + torch.view_as_real(haze.transfer) * haze.shading.mean((1, 2)).view(-1, 1, 1, 1)
    power = total.square().sum(-1, keepdim=True)
    conjugate = torch.stack([total[..., 0], -total[..., 1]], -1)
    return core, variation, torch.view_as_complex(conjugate / (power + 2e-3 * power[:, :1, :1] + 1e-12))


def dehaze(optics: FittedOptics, light: Tensor) -> Tensor:
    """What the core alone would have drawn: the frame without black level, shading, haze and crosstalk.

    The scene is solved for on cells, by relaxation with the inverse of the mean PSF as the preconditioner.
    """
    light = (light - optics.black_level()) / optics.gain()
    haze, seen, (core, variation, undo) = optics.haze(), shrink(light, optics.cell), _on_cells(optics)

    def spectra(scene: Tensor) -> tuple[Tensor, Tensor]:
        """Of the scene with its surroundings, as the core and as the haze see them."""
        if not optics.fades_core:
            return haze.spectrum(scene), haze.spectrum(scene, haze.surround)
        # A lamp near the edge says nothing of one beyond it, so only light up to white is mirrored.
        shown = scene.clamp(max=optics.peak)
        mirrored = window(shown, -haze.margin, -haze.margin, *haze.surround.shape) * haze.surround
        spectrum = haze.spectrum(mirrored + F.pad(scene - shown, (haze.margin,) * 4))
        return spectrum, spectrum

    scene = haze.cells(haze.spectrum(seen) * undo)
    for _ in range(_HAZE_STEPS):
        for_core, for_haze = spectra(scene)
        sharp = haze.cells(for_core * core) + variation * scene
        error = mix(optics.core_unmix, seen - haze.of_spectrum(for_haze)) - sharp
        scene = scene + _HAZE_RELAXATION * haze.cells(haze.spectrum(error) * undo)
    for_core, for_haze = spectra(scene)
    veil = mix(optics.core_unmix, haze.of_spectrum(for_haze))
    if optics.fades_core:  # `deblur` takes the surroundings to be the plain mirror image
        veil = veil + haze.cells(for_core * core) - haze.cells(haze.spectrum(scene) * core)
    return mix(optics.core_unmix, light) - enlarge(veil, optics.cell, optics.frame_size)


def deblur(optics: FittedOptics, sharp: Tensor, noise: Tensor, penalties: Sequence[float]) -> Tensor:
    """Wiener estimates with each tile's own core, one for each penalty, for noise of variance (N, C).

    The prior's precision across channels is a multiple of the identity less a rank-one term, so the system of each
    frequency has a closed form (Sherman and Morrison).
    """
    weights, terms = optics.core_terms()
    # Spectra are transposed in between, because the inverse transform starts with their columns.
    real, imaginary = (terms[..., n].mT.contiguous() for n in range(2))
    down, right = optics.tiling.frequencies(sharp.device)
    roughness = (4 - 2 * down[:, 0].cos() - 2 * right[:, None].cos()) / optics.scene_contrast / (1 - _GREY)
    prior = torch.stack([penalty * roughness for penalty in penalties])[:, None]
    diagonal, shared = prior + 1e-6, prior * (_GREY / optics.channels)
    precision = 1 / noise[:, None, None, :, None, None]

    def change(spectra: Tensor, rows: slice) -> Tensor:
        a, b = torch.tensordot(weights[rows], real, 1), torch.tensordot(weights[rows], imaginary, 1)
        c, d = spectra.real.mT.contiguous(), spectra.imag.mT.contiguous()
        weighted_a, weighted_b = a * precision, b * precision
        matched = (weighted_a * c).addcmul_(weighted_b, d), (weighted_a * d).addcmul_(weighted_b, c, value=-1)
        inverse = ((weighted_a * a).addcmul_(weighted_b, b).unsqueeze(3) + diagonal).reciprocal_()
        coupling = shared / (1 - shared * inverse.sum(-3, keepdim=True))
        parts = (part.unsqueeze(3) * inverse for part in matched)
        estimates = (part.addcmul_(inverse, coupling * part.sum(-3, keepdim=True)) for part in parts)
        return torch.complex(*(part.flatten(3, 4).mT for part in estimates))

    return optics.tiling.apply(sharp, change)
