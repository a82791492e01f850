"""A point spread function with all of its light, and the figures that describe it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SCENE_CONTRAST = 1e-3
"""The mean square difference between neighbouring pixels of a linear photo. It is 3e-4 in the UDC 2020 scenes, and
2.5e-3 in sharp photos that have been scaled down."""
READ_VARIANCE, SHOT_GAIN = 5e-6, 2e-4
"""The default sensor, in units of white. It lies between the two cameras of UDC 2020."""
_MEAN_LEVEL = 0.18  # of a well exposed scene
_FREQUENCIES = 512


@dataclass(frozen=True)
class PSF:
    """Where the light of a point goes, in shares of what the lens would collect without the display.

    Near the centre it is known pixel by pixel. A display's diffraction orders go on far beyond any such window, so
    they are kept as points on a grid of their own. The light beyond even those counts as an even veil.
    """

    window: Tensor
    """(rows, columns, C, H, W): kernels for a grid of places in the frame, with the centre at ``size // 2``."""
    transmission: Tensor
    """(C,): all the light."""
    far: Tensor | None = None
    """(C, odd, odd): the light of the orders outside the window."""
    spacing: Tensor | None = None
    """(C, 2): the pixels from one of those to the next, down and across."""

    @property
    def within(self) -> Tensor:
        """The share (C,) of the light that lies in the window."""
        return self.window.sum((3, 4)).mean((0, 1)) / self.transmission

    def array(self) -> np.ndarray:
        """The window as users store it: (H, W, C) or (rows, columns, H, W, C), with each kernel summing to 1."""
        kernels = (self.window / self.window.sum((3, 4), keepdim=True)).movedim(2, -1)
        return (kernels[0, 0] if kernels.shape[:2] == (1, 1) else kernels).contiguous().numpy()

    def scaled(self, gain: Tensor | float) -> "PSF":
        """The same PSF with ``gain`` times the light, in all channels or in each."""
        gain = torch.as_tensor(gain).view(-1, 1, 1)
        far = None if self.far is None else self.far * gain
        spacing = None if self.spacing is None else self.spacing.expand(max(len(gain), len(self.spacing)), 2)
        return PSF(self.window * gain, self.transmission * gain.flatten(), far, spacing)

    def kernel(self, size: tuple[int, int], step: int = 1, *, wrap: bool = False) -> Tensor:
        """The mean kernel (C, H, W) on samples ``step`` pixels apart, with its centre at ``size // 2``.

        Each point shares its light linearly among the nearest samples. Light that lands outside is left out, or with
        ``wrap`` comes in at the other side, as a discrete Fourier transform needs it.
        """

        def project(points: Tensor, spacing: Tensor) -> Tensor:
            down, across = (
                linear_shares(_offsets(count) * apart / step, side, wrap=wrap)
                for count, apart, side in zip(points.shape, spacing, size, strict=True)
            )
            return down @ points @ across.T

        kernel = torch.stack([project(channel, torch.ones(2)) for channel in self.window.mean((0, 1))])
        if self.far is not None and self.spacing is not None:
            kernel += torch.stack(list(map(project, self.far, self.spacing)))
        return kernel

    def mtf(self) -> Tensor:
        """The modulation transfer (C, n, n / 2 + 1) of the sampled image, laid out as by ``rfft2``."""
        spectrum = torch.fft.rfft2(self.kernel((_FREQUENCIES, _FREQUENCIES), wrap=True)).abs()
        spectrum[:, 0, 0] = self.transmission
        return spectrum / self.transmission[:, None, None]

    def restorable_psnr(self, read_variance: float = READ_VARIANCE, shot_gain: float = SHOT_GAIN) -> float:
        """The PSNR that a Wiener filter is expected to reach at the exposure that suits the lens without a display.

        Its error at each frequency is ``1 / (1 / S + |H|^2 / N)``. ``H`` includes the transmission, ``N`` is the noise
        of an 8-bit frame of a mid-grey scene, and the scene's spectrum ``S`` falls as the inverse square of frequency.
        """
        radians = 2 * torch.pi * torch.fft.fftfreq(_FREQUENCIES)
        roughness = 4 - 2 * radians.cos()[:, None] - 2 * radians[: _FREQUENCIES // 2 + 1].cos()
        light = self.transmission[:, None, None]
        noise = read_variance + shot_gain * _MEAN_LEVEL * light + 1 / (12 * 255**2)
        error = 1 / (roughness / (2 * SCENE_CONTRAST) + (light * self.mtf()).square() / noise)
        return -10 * error.mean().log10().item()


def _offsets(count: int) -> Tensor:
    return torch.arange(count) - count // 2


def linear_shares(positions: Tensor, count: int, *, wrap: bool = False) -> Tensor:
    """The weights (count, positions) with which points are shared among ``count`` samples centred on ``count // 2``."""
    distance = positions - _offsets(count)[:, None]
    if wrap:
        distance = (distance + count / 2) % count - count / 2
    return (1 - distance.abs()).clamp(min=0)


def energy_radius(psf: Tensor, light: float) -> float | None:
    """The radius in pixels around the centre of a kernel (C, H, W) that holds this much light, if any does."""
    y, x = (_offsets(side).float() for side in psf.shape[1:])
    radii, order = torch.hypot(y[:, None], x).flatten().sort()
    enough = psf.mean(0).flatten()[order].double().cumsum(0) >= light
    return radii[enough.int().argmax()].item() if enough.any() else None
