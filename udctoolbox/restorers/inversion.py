"""Inverting a calibrated camera over the whole frame, in a fixed number of steps that export to ONNX."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.fft import rfft2

from udctoolbox.data.colour import convert
from udctoolbox.degradations.fitted_grids import enlarge, mix, shrink, size_of, wrap
from udctoolbox.degradations.fitted_noise import FittedNoise
from udctoolbox.degradations.fitted_optics import FittedOptics, Haze
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.registry import GENERATORS
from udctoolbox.restorers.base import Restorer

_HAZE_STEPS, _HAZE_RELAXATION = 6, 0.8
_GREY = 0.9
"""The prior's belief that detail is shared by the channels. It lets one fill in what the PSF erased in another."""


class CameraRestorer(Restorer):
    """A restorer that holds a calibrated camera, and works on frames of that camera's size alone."""

    example = dict(
        camera=dict(
            type="Cascade",
            stages=dict(optics=dict(type="FittedOptics", **FittedOptics.example), noise=dict(type="FittedNoise")),
        )
    )

    def __init__(self, camera: Any) -> None:
        super().__init__()
        self.camera: Generator = GENERATORS.build(camera)
        self.arguments["camera"] = self.camera
        stages = getattr(self.camera, "stages", nn.ModuleDict())
        if [type(stage) for stage in stages.values()] != [FittedOptics, FittedNoise]:
            raise InputError(f"{type(self).__name__} needs a camera that `udctool calibrate` made.")
        self.channels, self.frame_size = self.optics.channels, self.optics.frame_size
        self.info = replace(self.camera.info, description="")

    @property
    def optics(self) -> FittedOptics:
        return next(stage for stage in self.camera.modules() if isinstance(stage, FittedOptics))

    @property
    def sensor(self) -> FittedNoise:
        return next(stage for stage in self.camera.modules() if isinstance(stage, FittedNoise))

    def invert(self, frame: Tensor, penalties: Sequence[float]) -> tuple[Tensor, Tensor]:
        """Wiener estimates of the clean frame, one for each penalty and stacked as channels, and the dehazed frame."""
        self._check_size(frame)
        optics = self.optics
        with torch.autocast(frame.device.type, enabled=False):
            frame = frame.float().contiguous()
            sharp = dehaze(optics, convert(frame, optics.space, "linear"))
            estimates = deblur(optics, sharp, self._noise(frame), penalties)
            sharp = sharp / optics.core[0].sum((1, 2), keepdim=True).clamp(min=0.02 * optics.core[0].abs().sum() / 3)
            return self._finish(estimates), self._finish(sharp)

    def _finish(self, light: Tensor) -> Tensor:
        if self.optics.space != "linear":  # the sRGB curve is steep below zero
            light = convert(light.clamp(min=-0.01), "linear", self.optics.space)
        return self.optics.displace(light, -1)

    def _noise(self, frame: Tensor) -> Tensor:
        """The mean variance (N, C) of each frame's noise, in the units of the dehazed frame."""
        optics, level = self.optics, shrink(frame, 16)
        rounding = 1 / (12 * self.sensor.levels**2) if self.sensor.levels else 1e-10
        deviation = (self.sensor.variance(level) * self.sensor.misfit + rounding).sqrt()
        spread = convert(level + deviation, optics.space, "linear") - convert(level, optics.space, "linear")
        return spread.square().mean((2, 3)) / optics.cell_gain().mean((2, 3)).square()

    def _check_size(self, frame: Tensor) -> None:
        (height, width), (rows, columns) = size_of(frame), self.optics.frame_size
        if (height, width) == (rows, columns):
            return
        if (width, height) == (rows, columns):
            remedy = "Turn it back to how the sensor recorded it (an EXIF orientation tag turns it too)."
        else:
            remedy = "Use the whole frame, neither cropped nor resized, or run `udctool adapt` on pairs of this size."
        raise InputError(
            f"The frame is {width}x{height}, but the model's camera was calibrated at {columns}x{rows}, and its blur, "
            f"haze and shading depend on the position in the frame. {remedy}"
        )


def dehaze(optics: FittedOptics, light: Tensor) -> Tensor:
    """What the core alone would have drawn: the frame without black level, shading, haze and crosstalk.

    The scene is solved for on cells, by relaxation with the inverse of the mean PSF as the preconditioner.
    """
    light = (light - optics.black_level()) / optics.gain()
    haze, seen = Haze(optics, optics.cell), shrink(light, optics.cell)
    reach = optics.radius // optics.cell + 1
    taps, cells = (torch.arange(-n, n + 1, device=light.device) for n in (optics.radius, reach))
    binning = (1 - (taps / optics.cell - cells[:, None]).abs()).clamp(min=0)
    core = rfft2(wrap(binning @ optics.core[0] @ binning.T, haze.period))
    variation = optics.core_gain(haze.size) - optics.core[0].sum((1, 2), keepdim=True)
    # ONNX has no complex numbers, so anything but a product is done on pairs of reals.
    total = torch.view_as_real(core) + torch.view_as_real(haze.transfer) * haze.shading.mean((1, 2)).view(-1, 1, 1, 1)
    power = total.square().sum(-1, keepdim=True)
    conjugate = torch.stack([total[..., 0], -total[..., 1]], -1)
    undo = torch.view_as_complex(conjugate / (power + 2e-3 * power[:, :1, :1] + 1e-12))
    scene = haze.cells(haze.spectrum(seen) * undo)
    for _ in range(_HAZE_STEPS):
        sharp = haze.cells(haze.spectrum(scene) * core) + variation * scene
        error = mix(optics.core_unmix, seen - haze(scene)) - sharp
        scene = scene + _HAZE_RELAXATION * haze.cells(haze.spectrum(error) * undo)
    return mix(optics.core_unmix, light - enlarge(haze(scene), optics.cell, optics.frame_size))


def deblur(optics: FittedOptics, sharp: Tensor, noise: Tensor, penalties: Sequence[float]) -> Tensor:
    """Wiener estimates with each tile's own core, one for each penalty, for noise of variance (N, C).

    The prior's precision across channels is a multiple of the identity less a rank-one term, so the system of each
    frequency has a closed form (Sherman and Morrison).
    """
    weights, terms = optics.core_terms()
    real, imaginary = terms[..., 0].contiguous(), terms[..., 1].contiguous()
    down, right = optics.tiling.frequencies(sharp.device)
    roughness = (4 - 2 * down.cos() - 2 * right.cos()) / optics.scene_contrast / (1 - _GREY)
    precision = 1 / noise[:, None, None, :, None, None]

    def change(spectra: Tensor, rows: slice) -> Tensor:
        a, b = torch.tensordot(weights[rows], real, 1), torch.tensordot(weights[rows], imaginary, 1)
        c, d = torch.view_as_real(spectra).unbind(-1)
        weighted_a, weighted_b = a * precision, b * precision
        matched = (weighted_a * c).addcmul_(weighted_b, d), (weighted_a * d).addcmul_(weighted_b, c, value=-1)
        power = (weighted_a * a).addcmul_(weighted_b, b)
        estimates = []
        for penalty in penalties:
            inverse = (power + (penalty * roughness + 1e-6)).reciprocal_()
            shared = roughness * (penalty * _GREY / optics.channels)
            coupling = inverse * (shared / (1 - shared * inverse.sum(-3, keepdim=True)))
            parts = [part * inverse for part in matched]
            estimates.append([part.addcmul_(coupling, part.sum(-3, keepdim=True)) for part in parts])
        return torch.complex(*(torch.cat(parts, -3) for parts in zip(*estimates, strict=True)))

    return optics.tiling.apply(sharp, change)
