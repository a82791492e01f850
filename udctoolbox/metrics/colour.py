"""The CIEDE2000 colour difference (Sharma, Wu and Dalal 2005), with the values that scikit-image gives."""

import math

import torch
from torch import Tensor

from udctoolbox.core.component import Space
from udctoolbox.errors import InputError
from udctoolbox.io.colour import convert
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

_TO_XYZ = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
_D65 = (0.95047, 1.0, 1.08883)
_BAND_PIXELS = 1 << 16  # a band's two dozen maps then stay in the processor's cache


@METRICS.register_module()
class CIEDE2000(Metric):
    """Mean colour difference over the pixels; lower is better, and about 1 is just visible."""

    higher_is_better = False
    pixelwise = True

    def __init__(self, *, space: Space = "srgb") -> None:
        super().__init__()
        self.space, self.needs_srgb = space, space == "srgb"

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        if image.shape[1] != 3:
            raise InputError(f"CIEDE2000 needs RGB images, not ones of {image.shape[1]} channels.")
        size = _BAND_PIXELS * (64 if image.is_cuda else 1)
        bands = zip(*(half.flatten(2).split(size, 2) for half in (image, reference)), strict=True)
        sums = [difference(self._lab(ours), self._lab(theirs)).sum(1) for ours, theirs in bands]
        return torch.stack(sums).sum(0) / image[0, 0].numel()

    def _lab(self, rgb: Tensor) -> Tensor:
        """(N, 3, pixels) as (3, N, pixels)."""
        light = convert(rgb.float().contiguous().clamp(0, 1), self.space, "linear")
        xyz = (light.new_tensor(_TO_XYZ) / light.new_tensor(_D65)[:, None]) @ light
        roots = (xyz.clamp(min=0.008856).log() / 3).exp()
        x, y, z = torch.where(xyz > 0.008856, roots, 7.787 * xyz + 16 / 116).unbind(1)
        return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def difference(first: Tensor, second: Tensor) -> Tensor:
    """CIEDE2000 between L*a*b* colours (3, ...)."""
    (l1, a1, b1), (l2, a2, b2) = first, second
    stretch = 1.5 - 0.5 * _saturation((a1.hypot(b1) + a2.hypot(b2)) / 2)  # Eq. 4 and 5
    c1, c2 = (stretch * a1).hypot(b1), (stretch * a2).hypot(b2)
    h1, h2 = b1.atan2(stretch * a1), b2.atan2(stretch * a2)
    turn = (h2 - h1 + math.pi) % math.tau - math.pi  # the short way round
    hue, chroma, off_grey = (h1 + turn / 2) % math.tau, (c1 + c2) / 2, ((l1 + l2) / 2 - 50).square()
    terms = ((-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.20, 4, -63))  # Eq. 15
    t = 1 + sum(weight * (times * hue + math.radians(phase)).cos() for weight, times, phase in terms)
    d_light = (l2 - l1) / (1 + 0.015 * off_grey / (20 + off_grey).sqrt())
    d_chroma = (c2 - c1) / (1 + 0.045 * chroma)
    d_hue = 2 * (c1 * c2).sqrt() * (turn / 2).sin() / (1 + 0.015 * chroma * t)
    blue = (-((hue.rad2deg() - 275) / 25).square().clamp(max=50)).exp()
    rotation = -2 * _saturation(chroma) * (math.radians(60) * blue).sin()
    return (d_light.square() + d_chroma.square() + d_hue.square() + rotation * d_chroma * d_hue).clamp(min=0).sqrt()


def _saturation(chroma: Tensor) -> Tensor:
    seventh = chroma.pow(3).square() * chroma
    return (seventh / (seventh + 25.0**7)).sqrt()
