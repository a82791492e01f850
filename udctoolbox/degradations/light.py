"""Stages that change brightness and tone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.degradations.base import Degradation, per_channel
from udctoolbox.io.colour import linear_to_srgb, srgb_to_linear
from udctoolbox.io.encodings import Encoding
from udctoolbox.registry import DEGRADATIONS


@DEGRADATIONS.register_module()
class SrgbToLinear(Degradation):
    """Undoes the sRGB curve. Light adds up linearly, so this comes before blur and noise."""

    def forward(self, image: Tensor) -> Tensor:
        return srgb_to_linear(image)


@DEGRADATIONS.register_module()
class LinearToSrgb(Degradation):
    """Applies the sRGB curve."""

    def forward(self, image: Tensor) -> Tensor:
        return linear_to_srgb(image)


@DEGRADATIONS.register_module()
class ExpandHighlights(Degradation):
    """Gives clipped lamps back their brightness, up to ``peak``, so that they flare.

    The gain falls to 1 as the clipped share of the pixels within ``surround_px`` rises to a quarter, which is the share
    at the corner of a large white area. A white sky therefore stays white.
    """

    def __init__(self, *, peak: float = 500.0, threshold: float = 0.95, surround_px: int = 32) -> None:
        super().__init__()
        self.peak, self.threshold, self.surround_px = peak, threshold, surround_px

    def forward(self, image: Tensor) -> Tensor:
        clipped = ((image.amax(1, keepdim=True) - self.threshold) / (1 - self.threshold)).clamp(0, 1)
        padded, side = F.pad(clipped, (self.surround_px,) * 4, mode="replicate"), 2 * self.surround_px + 1
        share = F.avg_pool2d(F.avg_pool2d(padded, (1, side), 1), (side, 1), 1)
        return image * self.peak ** (clipped * (1 - 4 * share).clamp(min=0))


@DEGRADATIONS.register_module()
class ChannelGain(Degradation):
    """The display's transmission, for all channels or for each. ``jitter`` is the deviation of the log exposure."""

    example = dict(gain=(0.5, 0.5, 0.3), jitter=0.1)
    steady = True

    def __init__(self, *, gain: float | Sequence[float], jitter: float = 0.0) -> None:
        super().__init__()
        self.gain, self.jitter = gain, jitter

    def forward(self, image: Tensor) -> Tensor:
        gain = per_channel(self.gain, image)
        if self.jitter:
            gain = gain * (self.jitter * torch.randn_like(image[:, :1, :1, :1])).exp()
        return image * gain


@DEGRADATIONS.register_module()
class Shading(Degradation):
    """The cos^4 fall-off of a lens, scaled so that the frame's corners keep ``corner_gain`` of the light."""

    def __init__(self, *, corner_gain: float | Sequence[float] = 0.7) -> None:
        super().__init__()
        self.corner_gain = corner_gain

    def forward(self, image: Tensor) -> Tensor:
        y, x = (torch.arange(side, device=image.device) - (side - 1) / 2 for side in image.shape[-2:])
        squared_radius = (y[:, None] ** 2 + x**2) / (y[0] ** 2 + x[0] ** 2).clamp(min=1)
        corner_tangent_squared = per_channel(self.corner_gain, image).rsqrt() - 1
        return image / (1 + corner_tangent_squared * squared_radius).square()


@DEGRADATIONS.register_module()
class ToneMap(Degradation):
    """Compresses HDR values to ``x / (x + knee)``, as the SYNTH benchmark does."""

    def __init__(self, *, knee: float = 0.25) -> None:
        super().__init__()
        self.knee = knee

    def forward(self, image: Tensor) -> Tensor:
        return Encoding("HDR", knee=self.knee).decode(image)
