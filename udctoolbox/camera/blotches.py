"""Allowing for video compression before a camera is inverted.

A codec erases the sensor's noise, and leaves errors of about one level that span whole blocks. Behind a dim panel the
inverse turns them into coloured blotches. So each band of the chroma's Laplacian pyramid is shrunk by
``E^2 / (E^2 + T^2)``, where ``E`` is its local energy. ``T`` follows the band's median energy, up to what a codec
plausibly leaves. The chroma that follows the luma is kept: that is the panel's tint, and the colour of edges.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from udctoolbox.camera.inverse import core_sum
from udctoolbox.degradations.compression import FROM_YCC, TO_YCC
from udctoolbox.layers.grids import size_of
from udctoolbox.layers.pyramids import (
    halve,
    join,
    local_energy,
    local_mean,
    recolour,
    rescale,
    split,
    typical,
    white_noise,
)

if TYPE_CHECKING:
    from udctoolbox.camera.model import Camera

_LEVELS = 4  # from a quarter of the resolution down. A codec leaves next to no finer chroma
_INTACT = 0.5  # a frame that keeps this share of the noise that the camera predicts is left alone
# These were chosen on simulated P-OLED clips through x264 at CRF 20.
_MEDIANS, _MOST = 6.0, 1.6 / 255**2


def remove_blotches(camera: "Camera", frame: Tensor, scale: float = 1.0) -> Tensor:
    """A frame (1, C, H, W) of a clip. It comes back unchanged if it still holds the sensor's noise."""
    if frame.shape[1] != 3:
        return frame
    to_ycc = TO_YCC.to(frame)
    planes = recolour(to_ycc, halve(frame))
    variance = camera.sensor.variance(frame[..., ::32, ::32].contiguous()).flatten(2).median(2).values[0]
    expected = to_ycc[0].square() @ variance * min(scale, 1) ** 2 / 4 * _INTACT
    if not (erased := float(1 - white_noise(planes[:, :1]) / expected)) > 0:
        return frame
    planes, grey = halve(planes), to_ycc @ core_sum(camera.optics).flatten()
    planes[:, 1:].addcmul_((grey[1:] / grey[0])[:, None, None], planes[:, :1], value=-1)
    errors = []
    for band in split(planes, _LEVELS)[:-1]:
        size, luma, chroma = size_of(band), band[:, :1], band[:, 1:]
        energy = local_energy(chroma)
        threshold = (_MEDIANS * typical(energy)).clamp(1e-12, _MOST) * erased
        slope = local_mean(chroma * luma) / (local_energy(luma) + threshold)
        share = (energy / threshold).square_().add_(1).reciprocal_()
        errors.append(torch.addcmul(chroma, rescale(slope, size), luma, value=-1).mul_(rescale(share, size)))
    error = recolour(FROM_YCC[:, 1:], join(errors), packed=True)
    return frame - rescale(error, size_of(frame))
