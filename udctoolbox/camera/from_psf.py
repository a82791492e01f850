"""A camera from a PSF or a display's layout, without any pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics, Haze
from udctoolbox.camera.psf import PSF, READ_VARIANCE, SCENE_CONTRAST, SHOT_GAIN, linear_shares
from udctoolbox.camera.psf_files import make_psf
from udctoolbox.core.component import Space
from udctoolbox.errors import InputError
from udctoolbox.io.colour import convert
from udctoolbox.io.formats import MAX_PIXELS
from udctoolbox.layers.grids import polynomials, power_of_two, size_of, unwrap

MIN_SIDE = 32
_NO_LIGHT = 1e-13  # the haze's table holds logarithms
_SHARPEN = 5 / 24
"""Light on cells is blurred three times: binning its kernel, averaging the scene, and enlarging the result add
variances of 1/6, 1/12 and 1/6 of a cell squared. The filter (-a, 1 + 2a, -a) takes 2a away again."""


def camera_from_psf(
    psf: Any,
    frame_size: Sequence[int],
    *,
    transmission: float | Sequence[float] | None = None,
    read_variance: float = READ_VARIANCE,
    shot_gain: float = SHOT_GAIN,
    bits: int = 8,
    space: Space = "linear",
) -> Camera:
    """The camera that convolves frames of this height and width with a PSF, in the form that calibration gives one.

    Args:
        psf: A .npy file, an array, a ``PSF``, or the arguments of ``panel_psf`` as a dict.
        transmission: The share of the light that arrives, in all channels or in each. By default it is the panel's,
            or 1 for a measured PSF.
        read_variance, shot_gain: The noise has the variance ``read_variance + shot_gain * light``, in units of white.
        bits: The depth to which frames are rounded, or 0 for none.
        space: The colour space of the frames.
    """
    if len(frame_size) != 2 or min(frame_size) < MIN_SIDE or frame_size[0] * frame_size[1] > MAX_PIXELS:
        raise InputError(
            f"A camera's frames have a height and a width of at least {MIN_SIDE}, and at most {MAX_PIXELS:,} pixels, "
            f"not {tuple(frame_size)}."
        )
    if not 0 <= bits <= 16:
        raise InputError(f"A camera rounds to between 1 and 16 bits, or with 0 not at all, but got {bits}.")
    psf = make_psf(psf)
    psf = psf.scaled(torch.ones(3)) if len(psf.transmission) == 1 else psf
    if transmission is not None:
        wanted = torch.tensor(transmission).float().flatten()
        if len(wanted) not in (1, len(psf.transmission)) or not 0 < wanted.min() <= wanted.max() <= 1:
            raise InputError(
                f"The transmission is one share, or one for each of {len(psf.transmission)} channels, above 0 and at "
                f"most 1, not {transmission}."
            )
        psf = psf.scaled(wanted / psf.transmission)

    optics = _optics(psf, (frame_size[0], frame_size[1]), space)
    sensor = FittedNoise(channels=optics.channels, levels=2**bits - 1)
    light = convert(sensor.knots(), space, "linear")
    deviation = (read_variance + shot_gain * light).sqrt()
    low, high = (convert(light + sign * deviation, "linear", space) for sign in (-1, 1))
    sensor.curve = ((high - low) / 2).square().repeat(optics.channels, 1)
    camera = Camera(stages=dict(optics=optics, noise=sensor))
    camera.info = replace(camera.info, input_space=space, description="A camera made from a PSF.")
    return camera.eval()


def _optics(psf: PSF, size: tuple[int, int], space: str) -> FittedOptics:
    """The PSF's middle becomes the core, what follows the signed ``orders``, and the rest haze."""
    radius, cell = min(32, power_of_two(min(size)) // 8), max(2, power_of_two(max(size)) // 512)
    psf, offset = _centred(psf, radius)
    degree = min(3, 2 * (max(psf.window.shape[:2]) - 1))
    optics = FittedOptics(
        frame_size=size,
        channels=len(psf.transmission),
        radius=radius,
        degree=degree,
        cell=cell,
        offset=offset,
        space=space,
    )
    # A core that is cut off abruptly has zeros in its spectrum that the PSF has not, and its inverse rings. So the haze
    # takes over gradually, by a Bartlett window, and the core keeps all the detail that the haze's cells cannot show.
    y, x = ((1 - (torch.arange(n) - n // 2).abs() / radius).clamp(min=0) for n in size_of(psf.window))
    tapered = psf.window * y[:, None] * x
    light = tapered.sum((3, 4)).mean((0, 1))
    _fit_haze(optics, replace(psf, window=psf.window - tapered, transmission=psf.transmission - light))
    core = _core(psf.window, radius, degree)
    core[0] -= _haze_on_pixels(optics)
    core[0] += (light - core[0].sum((1, 2)))[:, None, None] / (2 * radius + 1) ** 2
    optics.core = core
    # About what calibration finds on the two displays of UDC 2020.
    optics.shift_jitter = torch.tensor([[0.05, 0.05], [0.075, 0.075]])
    optics.blur_jitter = torch.tensor([[0.1, 0.1], [0.3, 0.3]])
    optics.haze_jitter = torch.tensor(0.03)
    optics.exposure_jitter = torch.tensor([0.007, 0.003])
    optics.scene_contrast = torch.tensor(SCENE_CONTRAST)
    return optics


def _centred(psf: PSF, radius: int) -> tuple[PSF, list[int]]:
    """A PSF whose median lies near the centre, and how far it was moved, which is even to keep the Bayer phase."""
    kernel = psf.window.sum((0, 1, 2))
    medians = [int((line.cumsum(0) < line.sum() / 2).sum()) - len(line) // 2 for line in (kernel.sum(1), kernel.sum(0))]
    if max(map(abs, medians)) <= radius / 4 or psf.far is not None:
        return psf, [0, 0]
    down, right = (2 * round(along / 2) for along in medians)
    padding = [2 * max(0, along) for along in (-right, right, -down, down)]
    return replace(psf, window=F.pad(psf.window, padding)), [down, right]


def _core(window: Tensor, radius: int, degree: int) -> Tensor:
    """The polynomial of kernels that is closest, over the frame, to a grid of them blended linearly."""
    height, width = size_of(window)
    top, left = radius - height // 2, radius - width // 2
    kernels = F.pad(window, (left, 2 * radius + 1 - width - left, top, 2 * radius + 1 - height - top))
    at = (torch.arange(16) + 0.5) / 8 - 1
    down, across = (linear_shares((at + 1) / 2 * (count - 1) - count // 2, count) for count in window.shape[:2])
    terms = polynomials(torch.cartesian_prod(at, at), degree)
    return torch.tensordot(terms.pinverse() @ torch.kron(down, across).T, kernels.flatten(0, 1), 1)


def _fit_haze(optics: FittedOptics, psf: PSF) -> None:
    """Fit the haze's table to a PSF's light, and give ``orders`` what the table cannot hold."""
    haze, reach = Haze(optics, optics.cell), optics.orders.shape[-1] // 2
    target = psf.kernel(haze.period, optics.cell)
    target = torch.fft.ifftshift(target, (1, 2)).clamp(min=0)
    # Light that the frame and its margin cannot carry is replaced by light from the rest of the scene: an even veil.
    weight = _overlap(haze)
    lost = psf.transmission - (target * weight).sum((1, 2))
    target = target + (lost.clamp(min=0) / weight.sum())[:, None, None]

    _, radii, angles = optics.haze_pattern.shape
    angle, log_radius = ((haze.lookup[0, ..., axis].flatten() + 1) / 2 for axis in (0, 1))
    entry = (log_radius.clamp(max=1) * (radii - 1)).round().long() * angles + (angle * angles).round().long() % angles

    def by_entry(kernel: Tensor) -> Tensor:
        return torch.zeros(len(kernel), radii * angles).index_add_(1, entry, kernel.flatten(1)).view(-1, radii, angles)

    def set_table(density: Tensor) -> Tensor:
        optics.haze_profile = density.mean(2).clamp(min=_NO_LIGHT).log()
        optics.haze_pattern = density.clamp(min=_NO_LIGHT).log() - optics.haze_profile[..., None]
        return Haze(optics, optics.cell, haze.lookup).kernel

    wanted = by_entry(target)
    density = wanted / by_entry(haze.lookup[..., 2]).clamp(min=_NO_LIGHT)
    # The table is interpolated in the logarithm, which loses light between unequal entries. One step makes up for it.
    density = density * (wanted / by_entry(set_table(density)).clamp(min=_NO_LIGHT)).clamp(max=4)
    near = unwrap(_sharpened(target), reach)
    wanted_beyond = (target * weight).sum((1, 2)) - (near * unwrap(weight, reach)).sum((1, 2))
    smooth = set_table(density) * weight
    beyond = smooth.sum((1, 2)) - unwrap(smooth, reach).sum((1, 2))
    smooth = set_table(density * (wanted_beyond / beyond.clamp(min=_NO_LIGHT)).clamp(0, 4)[:, None, None])
    optics.orders = near - unwrap(smooth, reach)


def _haze_on_pixels(optics: FittedOptics) -> Tensor:
    """The kernel that the haze amounts to within the core's square, averaged over the positions in a cell."""
    cell, reach = optics.cell, optics.radius // optics.cell + 2
    pixels, within = torch.arange(-optics.radius, optics.radius + 1), torch.arange(cell) - (cell - 1) / 2
    shares = torch.stack([linear_shares((pixels + place) / cell, 2 * reach + 1) for place in within]).mean(0) / cell
    return shares.T @ unwrap(Haze(optics, cell).kernel, reach) @ shares


def _overlap(haze: Haze) -> Tensor:
    """For each offset, the share of the frame's cells whose source at that offset lies in the frame or its margin."""
    shares = []
    for cells, period in zip(haze.size, haze.period, strict=True):
        offset = torch.arange(period)
        one_way = ((cells + haze.margin - torch.stack([offset, period - offset])) / cells).clamp(0, 1)
        shares.append(one_way.sum(0).clamp(max=1))
    return shares[0][:, None] * shares[1]


def _sharpened(kernel: Tensor) -> Tensor:
    for axis in (1, 2):
        kernel = kernel + _SHARPEN * (2 * kernel - kernel.roll(1, axis) - kernel.roll(-1, axis))
    return kernel
