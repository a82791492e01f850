"""Inverting a camera on cells of 4x4 pixels, with no FFT and no branch, for phones.

The steps are those of ``camera.highlights``. Each filter is one of the mean PSF. What varies over the frame or mixes
the colours is smooth, and so is solved for on larger cells, where it costs little.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import rfft2

from udctoolbox.camera import tone
from udctoolbox.camera.derived import derived
from udctoolbox.camera.inverse import core_sum
from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import FittedOptics, Haze, clipping
from udctoolbox.core.replay import is_traced
from udctoolbox.layers.blocks import channel_mean, interpolated
from udctoolbox.layers.cosine import CosineFilter
from udctoolbox.layers.grids import Size, power_of_two, shrink, size_of, window

CELL = 4
_HAZE_STEPS, _RELAXATION = 3, 0.9
_OVERSHOOT = 1.25  # one step of reweighted least squares, lengthened by this, does about as well as three
_RIDGE = 1e-3  # of an inverse, relative to its power at zero frequency
_ROUGH = 0.04  # the same at the cells' highest frequency, where finer detail aliases
_FLAT = 0.02  # slopes below this share of the frame's mean, for each cell, are penalised by their square
_REACH_CELLS = 5.0  # the deviation of the Gaussian over which a lamp's flare is judged
_CORE_BAND = 0.75  # the share of the cells' frequencies, along each axis, that deblurring changes
_MOST_HIDDEN, _CAP = 300.0, 1.5  # times white


class CellInverse:
    """From the cells of a camera's frames to those of their scenes. Its constants are computed once."""

    def __init__(self, camera: Camera) -> None:
        optics = camera.optics
        self.core_sum = core_sum(optics)
        self.tone = optics.tone or (tone.SRGB if optics.space == "srgb" else None)  # NNAPI could not branch for sRGB
        gain, black = (shrink(optics.displace(image, -1), CELL) for image in (optics.gain(), optics.black_level()))
        self.scale, self.offset = 1 / gain, -black / gain
        self.white = float(self.to_light(torch.tensor(optics.peak, device="cpu")))

        haze, core = _kernels(optics)
        shading = optics.haze().shading.mean((1, 2), keepdim=True)
        self.lamp_bin = max(2, power_of_two(max(size_of(gain))) // 256)
        self.haze_bin = 4 * self.lamp_bin
        fine, lamps, coarse = (size_of(shrink(gain, n)) for n in (1, self.lamp_bin, self.haze_bin))

        def spectra(binning: int, size: Size) -> tuple[Tensor, Tensor]:
            """Of the core, and of all of the mean PSF."""
            sharp = _transfer(core, CELL * binning, size)
            return sharp, sharp + shading * _transfer(haze, CELL * binning / optics.cell, size)

        sharp, whole = spectra(1, fine)
        band = min(1, max(0.5, 4 * CELL / optics.radius))  # the larger the core, the smoother what is left for the haze
        self.veil = CosineFilter((whole - sharp) * _inverse(whole), band=band)
        self.sharpen = CosineFilter(_inverse(sharp, _ROUGH) * self.core_sum - 1, band=_CORE_BAND)
        sharp, whole = spectra(self.lamp_bin, lamps)
        self.lamp_inverse = CosineFilter((1 - (whole - sharp) * _inverse(whole)) / self.core_sum)
        axes = (torch.arange(n, device=gain.device) / _REACH_CELLS for n in lamps)
        self.smoothing = [(-(axis[:, None] - axis).clamp(-8, 8).square() / 2).exp() / _REACH_CELLS for axis in axes]

        model = Haze(optics, CELL * self.haze_bin)
        canvases = _canvas(model.surround[:, model.margin], coarse[0]), _canvas(model.surround[model.margin], coarse[1])
        canvas_size = len(canvases[0]), len(canvases[1])
        self.coarse_haze = CosineFilter(_transfer(haze, model.cell / optics.cell, canvas_size), canvases)
        sharp, whole = spectra(self.haze_bin, coarse)
        self.coarse_inverse, self.coarse_core = CosineFilter(_inverse(whole, ridge=1e-6)), CosineFilter(sharp)
        self.haze_shading, self.variation = model.shading[None], optics.core_gain(coarse)[None] - self.core_sum
        self.haze_mix, self.core_mix = (matrix[..., None, None].clone() for matrix in (model.matrix, optics.core_mix))

    def to_light(self, image: Tensor) -> Tensor:
        return tone.to_light(image, self.tone) if self.tone else image

    def from_light(self, light: Tensor) -> Tensor:
        return tone.from_light(light.clamp(min=-0.01), self.tone) if self.tone else light

    def __call__(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For cells of light: the scene without haze, what deblurring adds to that, and maps of clipping and flare."""
        clipped = clipping(cells / self.white)
        seen, flare = cells * self.scale + self.offset, torch.zeros_like(cells[:, :1])
        if not cells.is_cpu or is_traced() or clipped.amax() > 0:  # a graph cannot skip any work
            hidden, flare = self._hidden_light(seen, clipped)
            seen = seen + hidden
        seen = seen + interpolated(self._unevenness(shrink(seen, self.haze_bin)), self.haze_bin, size_of(seen))
        dehazed = ((seen - self.veil(seen)) / self.core_sum).clamp(-_CAP / 3 * self.white, _CAP * self.white)
        return dehazed, self.sharpen(dehazed), torch.cat([channel_mean(clipped), flare], 1)

    def _unevenness(self, seen: Tensor) -> Tensor:
        """What to add to a frame so that it is the mean PSF's, with mirrored surroundings and unmixed colours."""
        even = seen
        for _ in range(_HAZE_STEPS):
            scene = self.coarse_inverse(even)
            sharp = F.conv2d(self.coarse_core(scene) + self.variation * scene, self.core_mix)
            veil = F.conv2d(self.coarse_haze(scene), self.haze_mix) * self.haze_shading
            even = even + _RELAXATION * (seen - sharp - veil)
        return even - seen

    def _hidden_light(self, seen: Tensor, clipped: Tensor) -> tuple[Tensor, Tensor]:
        """The light that clipping took, and how much flare that explains, from 0 to 1.

        Around each lamp, its amplitude is about the one that leaves the least total variation in the dehazed frame.
        """
        size, basis = size_of(seen), shrink(clipped, self.lamp_bin)
        near = F.max_pool2d(channel_mean(basis), 3, 1, 1)
        start, halo = self.lamp_inverse(shrink(seen, self.lamp_bin)), self.lamp_inverse(basis)
        outside = (1 - 100 * near).clamp(min=0)
        level = F.avg_pool2d(start, size_of(start)).clamp(min=1e-3)
        slopes, halo_slopes = _slopes(start), _slopes(halo)
        weight = outside / (slopes[0] * slopes[0] + slopes[1] * slopes[1] + _FLAT**2 * level * level).sqrt()
        excess, power = (
            self._around(weight * (s[0] * halo_slopes[0] + s[1] * halo_slopes[1])) for s in (slopes, halo_slopes)
        )
        amplitude = (excess * -_OVERSHOOT / (power + 1e-6)).clamp(0.0, _MOST_HIDDEN * self.white)
        flare = channel_mean(self.lamp_inverse(amplitude * basis) / (-1 * level)).clamp(min=0)
        amplitude, flare = (interpolated(image, self.lamp_bin, size) for image in (amplitude, flare / (1 + flare)))
        return clipped * amplitude, flare

    def _around(self, values: Tensor) -> Tensor:
        """A weighted sum over each cell's neighbourhood."""
        return ((values @ self.smoothing[1]).mT @ self.smoothing[0]).mT


@derived
def cell_inverse(camera: Camera) -> CellInverse:
    return CellInverse(camera)


def _slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """To the next row and to the next column. They are zero at the last."""
    below = torch.cat([image[..., 1:, :], image[..., -1:, :]], 2)
    return below - image, torch.cat([image[..., 1:], image[..., -1:]], 3) - image


def _kernels(optics: FittedOptics) -> tuple[Tensor, Tensor]:
    """The haze on the camera's own cells and the mean core on pixels, each with offset zero at index ``size // 2``."""
    return torch.fft.fftshift(optics.haze().kernel, (1, 2)), optics.core[0]


def _transfer(kernel: Tensor, binning: float, size: Size) -> Tensor:
    """A centred kernel's spectrum between the means of ``binning`` of its cells, for mirrored images of ``size``."""
    folds = []
    for taps, length in zip(size_of(kernel), size, strict=True):
        offsets = (torch.arange(taps, device=kernel.device) - taps // 2) / binning
        distance = (offsets - torch.arange(2 * length, device=kernel.device)[:, None] + length) % (2 * length) - length
        shares = (1 - distance.abs() * min(binning, 1)).clamp(min=0)
        folds.append(shares / shares.sum(0))
    return rfft2(folds[0] @ kernel @ folds[1].T)


def _inverse(transfer: Tensor, rough: float = 0.0, ridge: float = _RIDGE) -> Tensor:
    """A regularised inverse that is exact for a flat image."""
    power = transfer.real.square() + transfer.imag.square()
    rows, columns = power.shape[1], 2 * (power.shape[2] - 1)
    down, right = (torch.arange(n, device=power.device) * (2 * torch.pi / n) for n in (rows, columns))
    roughness = (2 - down.cos()[:, None] - right[: power.shape[2]].cos()) / 2
    return transfer.conj() * ((1 + ridge) / (power + (ridge + rough * roughness) * power[:, :1, :1] + 1e-12))


def _canvas(fading: Tensor, length: int) -> Tensor:
    """The matrix that gives a row a mirrored margin with these gains, and then black as far as the haze reaches."""
    margin = (len(fading) - length) // 2
    mirrored = window(torch.eye(length, device=fading.device), -margin, 0, len(fading), length)
    return F.pad(mirrored * fading[:, None], (0, 0, length // 2, length // 2))
