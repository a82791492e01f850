"""The light path of a calibrated camera."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import rfft2

from udctoolbox.camera import tone as tone_curve
from udctoolbox.camera.derived import derived
from udctoolbox.core.replay import replayed
from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.io.colour import check_space, convert
from udctoolbox.layers.grids import (
    Size,
    Tiling,
    binned,
    enlarge,
    field,
    inverse_window,
    mix,
    polynomials,
    power_of_two,
    shrink,
    size_of,
    spline,
    window,
    wrap,
)
from udctoolbox.registry import DEGRADATIONS

CLIPPED = 0.98
"""Stored values from here up may stand for more light than they show."""
STRAY_CELLS = 4
_RADII, _ANGLES, _KNOTS, _OUTSIDE_KNOTS = 28, 64, (7, 11), 8


@DEGRADATIONS.register_module()
class FittedOptics(Degradation):
    """Blur, haze, shading and black level as ``udctool calibrate`` fits them.

    With ``*`` for convolution::

        degraded = gain (core_mix (core * clean) + haze_shading haze_mix (haze * clean)) + black + stray

    The core is a dense signed kernel that varies over the frame as a polynomial. The haze spans the frame and is
    computed on *cells*: means of square blocks. ``forward`` draws a camera near this one; ``predict`` does not.

    Both take a scene in the images' colour space. One of ``frame_size`` plus ``margin`` on every side is taken as the
    true light, however far above white. For a smaller one, the surroundings and the clipped highlights are guessed.

    Args:
        frame_size: Height and width of the calibrated frames.
        radius: Of the core, in pixels.
        degree: Of the core's variation over the frame.
        cell: Side of the haze's cells, in pixels.
        offset: How far down and right the whole PSF lies, where that is too far for the core to hold.
        space: ``"srgb"`` if images are decoded before the light is mixed and encoded after it.
        peak: The value at which frames clip.
        tone: Gamma and shoulder of a fitted tone curve, which then takes the place of the curve of ``space``.
        fades_core: Whether ``outside`` dims the surroundings for the core as well as for the haze.
        defects: How many pixels have a fixed error, as hot pixels do.
        overlap: Of the core's tiles, if more than ``radius``. The inverse of a kernel reaches further than it does.
    """

    example = dict(frame_size=(37, 50), radius=4, degree=1, cell=2)
    steady = True

    core: Tensor
    """(terms, C, 2 radius + 1, 2 radius + 1): a kernel for each polynomial."""
    core_unmix: Tensor
    """The inverse of ``core_mix`` is what is stored, because ONNX cannot invert a matrix."""
    haze_profile: Tensor
    """(C, radii): the logarithm of the haze's energy per unit of log radius."""
    haze_pattern: Tensor
    """(C, radii, angles): what direction adds to that."""
    orders: Tensor
    """(C, odd, odd): a signed kernel on cells for what is too sharp for the haze and too far for the core."""
    haze_mix: Tensor
    outside: Tensor
    """(4, knots): log brightness of the scene above, below, left and right of the frame, against its mirror image."""
    highlights: Tensor
    """(C,): the logarithm of the light that a clipped clean pixel adds to the haze."""
    shading: Tensor
    """(C, rows, columns): knots of the log gain over the frame, as are those of ``haze_shading``."""
    haze_shading: Tensor
    black: Tensor
    stray: Tensor
    """Light that is in every frame, such as the ghost of a lamp, on blocks of ``STRAY_CELLS`` cells."""
    defects: Tensor
    """(count, 2 + C): the row and column of a pixel, and the light that it adds in every frame."""
    stripes: Tensor
    """(knots, cells across) and ``bands``, its transpose: ripples in the gain, such as the display's moire."""
    bands: Tensor
    shift_jitter: Tensor
    """(2, 2): deviation of the PSF's position in pixels; rows: by frame, within a frame; columns: down, right."""
    blur_jitter: Tensor
    """(2, 2): the same for the PSF's variance, in square pixels."""
    haze_jitter: Tensor
    """The relative deviation of the haze over the frame."""
    exposure_jitter: Tensor
    """(2,): deviations of log exposure and of log white balance."""
    scene_contrast: Tensor
    """The mean square difference between neighbouring pixels in the calibration's scenes: the inverse's prior."""

    def __init__(
        self,
        *,
        frame_size: Sequence[int],
        channels: int = 3,
        radius: int = 32,
        degree: int = 3,
        cell: int = 4,
        offset: Sequence[int] = (0, 0),
        space: str = "linear",
        peak: float = 1.0,
        tone: Sequence[float] | None = None,
        fades_core: bool = False,
        defects: int = 0,
        overlap: int = 0,
    ) -> None:
        super().__init__()
        check_space(space)
        self.frame_size: Size = (frame_size[0], frame_size[1])
        self.channels, self.radius, self.degree, self.cell = channels, radius, degree, cell
        self.offset, self.space, self.peak = (offset[0], offset[1]), space, peak
        self.tone = None if tone is None else (tone[0], tone[1])
        self.fades_core, self.overlap = fades_core, max(overlap, radius)
        core = torch.zeros((degree + 1) * (degree + 2) // 2, channels, 2 * radius + 1, 2 * radius + 1)
        core[0, :, radius, radius] = 1
        knots = _KNOTS if frame_size[1] > frame_size[0] else _KNOTS[::-1]
        rows, columns = (-(-n // cell) for n in self.frame_size)
        reach = min(64, rows // 4, columns // 4)
        for name, value in dict(
            core=core,
            core_unmix=torch.eye(channels),
            haze_profile=torch.full((channels, _RADII), -30.0),
            haze_pattern=torch.zeros(channels, _RADII, _ANGLES),
            orders=torch.zeros(channels, 2 * reach + 1, 2 * reach + 1),
            haze_mix=torch.eye(channels),
            outside=torch.zeros(4, _OUTSIDE_KNOTS),
            highlights=torch.full((channels,), -30.0),
            shading=torch.zeros(channels, *knots),
            haze_shading=torch.zeros(channels, *knots),
            black=torch.zeros(channels),
            stray=torch.zeros(channels, -(-rows // STRAY_CELLS), -(-columns // STRAY_CELLS)),
            stripes=torch.zeros(10, columns),
            bands=torch.zeros(10, rows),
            shift_jitter=torch.zeros(2, 2),
            blur_jitter=torch.zeros(2, 2),
            haze_jitter=torch.zeros(()),
            exposure_jitter=torch.zeros(2),
            scene_contrast=torch.tensor(1e-3),
        ).items():
            self.register_buffer(name, value)
        self.register_buffer("defects", torch.zeros(defects, 2 + channels), persistent=defects > 0)

    @replayed
    def forward(self, image: Tensor) -> Tensor:
        return self._capture(image, jitter=True)

    def predict(self, clean: Tensor) -> Tensor:
        """The mean camera's frame, without noise or clipping, in the images' own colour space."""
        return self._capture(clean, jitter=False)

    def linear(self, scene: Tensor) -> Tensor:
        """The linear part: light in and out, for frames of the calibrated size, without black level or highlights."""
        scene = self.displace(scene)
        return self.gain() * (mix(self.core_mix, self.blur(scene)) + self.veil(shrink(scene, self.cell)))

    @property
    def margin(self) -> int:
        """How many pixels of the scene beyond each side of the frame send light into it."""
        return min(-(-n // self.cell) for n in self.frame_size) // 4 * self.cell

    def to_light(self, image: Tensor) -> Tensor:
        """Undo the tone curve. It rises without bound, below black and above white."""
        return tone_curve.to_light(image, self.tone) if self.tone else convert(image, self.space, "linear")

    def from_light(self, light: Tensor) -> Tensor:
        return tone_curve.from_light(light, self.tone) if self.tone else convert(light, "linear", self.space)

    def extend(self, scene: Tensor) -> Tensor:
        """A scene of the frame's size with the margin that the camera assumes: its mirror image, fading outwards."""
        return self.from_light(self._surround(self.to_light(scene)))

    def fading(self) -> Tensor:
        """The gain on the mirror image at each pixel of the frame with its margin. It is 1 inside the frame."""
        return _fading(self.outside, self.frame_size, self.margin)

    def _surround(self, light: Tensor) -> Tensor:
        fading = self.fading()
        return window(light, -self.margin, -self.margin, *size_of(fading)) * fading

    def _capture(self, clean: Tensor, jitter: bool) -> Tensor:
        (height, width), (rows, columns), margin = size_of(clean), self.frame_size, self.margin
        whole = (height, width) == (rows + 2 * margin, columns + 2 * margin)
        if clean.shape[1] != self.channels or (not whole and (height > rows or width > columns)):
            raise InputError(
                f"This camera was calibrated on {columns}x{rows} frames of {self.channels} channels and cannot "
                f"simulate {width}x{height} with {clean.shape[1]}. Crop or resize the scene to fit."
            )
        top, left = (0, 0) if whole else ((rows - height) // 4 * 2, (columns - width) // 4 * 2)
        with torch.autocast(clean.device.type, enabled=False):
            clean = self.displace(clean.float() if whole else window(clean.float(), -top, -left, rows, columns))
            scene = self.to_light(clean)
            source = scene if whole else scene + self.highlights.exp()[:, None, None] * clipping(clean / self.peak)
            veil = self.veil(shrink(source, self.cell))
            if jitter:
                veil = veil * (1 + self.haze_jitter * _smooth_noise(len(clean), self.frame_size, clean.device))
            light = self.gain() * (mix(self.core_mix, self.blur(scene, jitter)) + veil) + self.black_level()
            if jitter:
                exposure, balance = (torch.randn(len(clean), n, 1, 1, device=clean.device) for n in (1, self.channels))
                light = light * (self.exposure_jitter[0] * exposure + self.exposure_jitter[1] * balance).exp()
            return self.from_light(light)[..., top : top + height, left : left + width]

    def expose(self, frame: Tensor, gain: Tensor | Sequence[float]) -> Tensor:
        """A degraded frame (..., C, H, W) as it would be with its light multiplied by ``gain`` (C,)."""
        return self.from_light(self.to_light(frame) * torch.as_tensor(gain).to(frame)[:, None, None])

    def displace(self, image: Tensor, sign: int = 1) -> Tensor:
        return window(image, -sign * self.offset[0], -sign * self.offset[1], *size_of(image))

    def gain(self) -> Tensor:
        return enlarge(self.cell_gain(), self.cell, self.frame_size)

    @derived
    def cell_gain(self) -> Tensor:
        rows, columns, device = self.bands.shape[1], self.stripes.shape[1], self.stripes.device
        stripes = spline(len(self.stripes), rows, device) @ self.stripes
        bands = spline(len(self.bands), columns, device) @ self.bands
        return (field(self.shading, (rows, columns)) + stripes + bands.T).exp()[None]

    def black_level(self) -> Tensor:
        level = enlarge(self.cell_black_level(), self.cell, self.frame_size)
        if not len(self.defects):
            return level
        index = self.defects[:, 0].long() * self.frame_size[1] + self.defects[:, 1].long()
        added = self.defects[:, 2:].T
        return level[0].flatten(1).scatter_add(1, index.expand_as(added), added).view(level.shape)

    def cell_black_level(self) -> Tensor:
        size = (self.bands.shape[1], self.stripes.shape[1])
        return self.black[:, None, None] + enlarge(self.stray[None], STRAY_CELLS, size)

    @property
    def core_mix(self) -> Tensor:
        return torch.linalg.inv_ex(self.core_unmix).inverse  # `inv` would wait for a GPU, to check the result

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.frame_size, self.overlap)

    @derived
    def core_terms(self) -> tuple[Tensor, Tensor]:
        """Each tile's weights (rows, columns, terms), and the terms' spectra (terms, C, side, side / 2 + 1, 2)."""
        spectra = torch.view_as_real(rfft2(wrap(self.core, (self.tiling.side, self.tiling.side))))
        return polynomials(self.tiling.positions(self.core.device), self.degree), spectra

    def core_gain(self, size: Size) -> Tensor:
        """The core's sum (C, rows, columns) at the centres of a grid over the frame."""
        axes = [(torch.arange(n, device=self.core.device) + 0.5) * (2 / n) - 1 for n in size]
        weights = polynomials(torch.stack(torch.meshgrid(*axes, indexing="ij"), -1), self.degree)
        return (weights @ self.core.sum((2, 3))).permute(2, 0, 1)

    def blur(self, scene: Tensor, jitter: bool = False) -> Tensor:
        """The scene, with or without its margin, through the core alone."""
        tiling, device = self.tiling, scene.device
        if self.fades_core and size_of(scene) == self.frame_size:
            scene = self._surround(scene)
        weights, terms = self.core_terms()
        down, right = tiling.frequencies(device)

        def draw(deviation: Tensor) -> Tensor:
            local = _smooth_noise(2 * len(scene), tiling.shape, device).view(2, -1, *tiling.shape, 1, 1, 1)
            whole = torch.randn(2, len(scene), 1, 1, 1, 1, 1, device=device)
            by_frame, within = deviation.view(2, 2, 1, 1, 1, 1, 1, 1)
            return by_frame * whole + within * local

        shift, spread = (draw(self.shift_jitter), draw(self.blur_jitter)) if jitter else (None, None)

        def change(spectra: Tensor, rows: slice) -> Tensor:
            spectra = spectra * torch.view_as_complex(torch.tensordot(weights[rows], terms, 1))
            if shift is not None and spread is not None:
                for axis, radians in enumerate((down, right)):
                    magnitude = (spread[axis, :, rows] * (radians.cos() - 1)).exp()
                    spectra = spectra * torch.polar(magnitude, -shift[axis, :, rows] * radians)
            return spectra

        return tiling.apply(scene, change)

    def veil(self, cells: Tensor) -> Tensor:
        """The haze that a scene, given as cells with or without the margin, lays over the frame."""
        return enlarge(self.haze()(cells), self.cell, self.frame_size)

    @derived
    def haze(self) -> "Haze":
        return Haze(self, self.cell)


class Haze:
    """A camera's haze as an operator on cells of any side; a fit uses large ones first, with its own ``log_polar``."""

    def __init__(self, optics: FittedOptics, cell: int, lookup: Tensor | None = None) -> None:
        self.size = (-(-optics.frame_size[0] // cell), -(-optics.frame_size[1] // cell))
        self.margin = min(self.size) // 4
        if lookup is None:
            lookup = log_polar(optics, cell, (power_of_two(2 * self.size[0]), power_of_two(2 * self.size[1])))
        self.cell, self.lookup = cell, lookup
        self.period = (lookup.shape[1], lookup.shape[2])
        self.matrix = optics.haze_mix.clone()
        self.shading = field(optics.haze_shading, self.size).exp()
        density = optics.haze_profile[:, :, None] + optics.haze_pattern
        density = torch.cat([density, density[:, :, :1]], 2)
        sampled = F.grid_sample(density[None], lookup[..., :2], padding_mode="border", align_corners=True)
        self.kernel = sampled[0].exp() * lookup[..., 2]
        """The share of a cell's light that lands on each other cell, with offset zero at index 0."""
        if cell == optics.cell:
            self.kernel = self.kernel + wrap(optics.orders, self.period)
        self.transfer = rfft2(self.kernel)
        self.surround = _fading(optics.outside, self.size, self.margin)

    def core(self, optics: FittedOptics) -> Tensor:
        """The spectrum of the frame's mean core on these cells."""
        return rfft2(wrap(binned(optics.core[0], self.cell), self.period))

    def spectrum(self, cells: Tensor, surround: Tensor | None = None) -> Tensor:
        """The spectrum of the cells. If they lack the margin, it is their mirror image times ``surround``."""
        extended, (height, width) = cells, (n + 2 * self.margin for n in self.size)
        if size_of(cells) == self.size:
            extended = window(cells, -self.margin, -self.margin, height, width)
            extended = extended if surround is None else extended * surround
        return rfft2(extended, self.period)

    def cells(self, spectrum: Tensor) -> Tensor:
        """The inverse of ``spectrum``."""
        top, (height, width) = self.margin, self.size
        return inverse_window(spectrum, self.period[1], slice(top, top + height), slice(top, top + width))

    def of_spectrum(self, spectrum: Tensor) -> Tensor:
        return self.shading * mix(self.matrix, self.cells(spectrum * self.transfer))

    def __call__(self, cells: Tensor) -> Tensor:
        return self.of_spectrum(self.spectrum(cells, self.surround))


def log_polar(optics: FittedOptics, cell: int, period: Size) -> Tensor:
    """For each offset between cells: its place in the haze's table, and its area in units of log radius and turns."""
    down, right = (torch.arange(n, device=optics.core.device).float() for n in period)
    down, right = (axis - len(axis) * (axis >= len(axis) // 2) for axis in (down, right))
    soft = optics.radius / 2  # the haze is flat inside this, where the core does the work
    square = (down[:, None].square() + right.square()) * cell**2 + soft**2
    square = square + (cell**2 - optics.cell**2) / 7  # about what averaging over larger cells does to the peak
    radius = (square / soft**2).log() / math.log(max(optics.frame_size) / soft) - 1
    angle = torch.atan2(down[:, None].expand(period), right.expand(period) + 1e-6) / torch.pi
    return torch.stack([angle, radius, cell**2 / (2 * torch.pi * square)], -1)[None]


def _fading(outside: Tensor, size: Size, margin: int) -> Tensor:
    """Ones of ``size``, in a margin that is interpolated between knots which are closer together near the frame."""
    position = ((torch.arange(margin, device=outside.device) + 0.5) / margin).sqrt() * (_OUTSIDE_KNOTS - 1)
    hats = (1 - (position - torch.arange(_OUTSIDE_KNOTS, device=outside.device)[:, None]).abs()).clamp(min=0)
    top, bottom, left, right = (outside @ hats).exp()
    rows = torch.cat([top.flip(0), top.new_ones(size[0]), bottom])
    return rows[:, None] * torch.cat([left.flip(0), top.new_ones(size[1]), right])


def clipping(image: Tensor) -> Tensor:
    """One where a stored value is clipped, falling to zero just below."""
    return ((image - CLIPPED) / (1 - CLIPPED)).clamp(0, 1)


def _smooth_noise(count: int, size: Size, device: torch.device) -> Tensor:
    """Random fields (count, 1, H, W) of about unit deviation, with a few swells across the frame."""
    return field(torch.randn(count, 1, 6, 6, device=device), size) / 0.55
