"""The physics-guided restorer for phones and video."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.camera.cell_inverse import CELL, cell_inverse
from udctoolbox.camera.inverse import core_sum
from udctoolbox.core.replay import replayed
from udctoolbox.errors import InputError
from udctoolbox.io.geometry import Window
from udctoolbox.layers.blocks import block_means, channel_mean, interpolated, with_detail
from udctoolbox.layers.grids import Size, field, power_of_two, shrink, size_of, window
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.physical import CameraRestorer

_OVERVIEW_SIDE = 64  # cells, at most, as for WholeFrameGuided: a student shares its teacher's overview
_KNOTS = 6  # of the gains on the features, along each axis
# These bring the networks' inputs, outputs and gains to a deviation of about one.
_DETAIL_GAIN, _OUTPUT_GAIN, _OVERVIEW_GAIN, _KNOT_GAIN, _FLARE_GAIN = 8.0, 0.05, 0.2, 8.0, 40.0


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.second.weight.data *= 0.1

    def forward(self, features: Tensor, gains: Tensor | None = None) -> Tensor:
        hidden = self.first(features).relu_()
        if gains is not None:
            hidden = hidden * gains if torch.is_grad_enabled() else hidden.mul_(gains)
        return self.second(hidden).add_(features)


class _UNet(nn.Module):
    """A residual block at each level, on the way down and again on the way up."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)
        self.encoders, self.decoders = (nn.ModuleList(map(_Block, some)) for some in (widths, widths[:-1]))
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))

    def forward(self, features: Tensor, gains: Tensor | None = None, context: Tensor | None = None) -> Tensor:
        """``gains`` scale the hidden features of the first level's blocks, and ``context`` is added to the last's."""
        skips = []
        for level, down in enumerate(self.downs):
            skips.append(self.encoders[level](features, None if level else gains))
            features = down(skips[-1])
        features = self.encoders[-1](features if context is None else features + context)
        for level in reversed(range(len(self.ups))):
            features = F.interpolate(self.ups[level](features), scale_factor=2).add_(skips.pop())
            features = self.decoders[level](features, None if level else gains)
        return features


@RESTORERS.register_module()
class MobileGuided(CameraRestorer):
    """A guided restorer with no FFT, made of operators that mobile accelerators have.

    It inverts its camera on cells of 4x4 pixels, by matrix products. A U-Net on those cells takes the detail within
    them, and learns the rest of the inverse: some of its features have gains that vary over the frame, as the PSF
    does. A second, tiny U-Net on an overview of the frame corrects wide errors around lamps.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        widths: Channels of the U-Net at 1/4, 1/8, ... of the frame's resolution.
        overview_widths: Channels of the overview's U-Net at each of its levels.
    """

    safe_precisions = ("fp16", "bf16")
    crop_cell = CELL
    overview_cell: int

    def __init__(
        self, *, camera: Any, widths: Sequence[int] = (32, 32, 64), overview_widths: Sequence[int] = (16, 16, 16)
    ) -> None:
        super().__init__(camera)
        if min(len(widths), len(overview_widths)) < 2 or min(*widths, *overview_widths) < 1:
            raise InputError("MobileGuided needs at least two widths and two overview_widths, all positive.")
        colours, self.widths = self.channels, tuple(widths)
        self.multiple = self.min_size = CELL * 2 ** (len(widths) - 1)
        self.overview_cell = max(8, power_of_two(max(self.camera.frame_size)) // _OVERVIEW_SIDE)
        self.overview_stem = nn.Conv2d(colours + 4, overview_widths[0], 3, padding=1)
        self.overview = _UNet(overview_widths)
        self.overview_head = nn.Conv2d(overview_widths[0], 2 * colours, 1)
        self.context = nn.Conv2d(overview_widths[0], widths[-1], 1)
        self.knots = nn.Parameter(torch.zeros(widths[0], _KNOTS, _KNOTS))
        self.stem = nn.Conv2d(colours, widths[0], 2 * CELL, CELL, CELL // 2, bias=False)
        self.cell_stem = nn.Conv2d(3 * colours + 2, widths[0], 3, padding=1)
        self.unet = _UNet(widths)
        self.head = nn.Conv2d(widths[0], colours * CELL**2, 3, padding=1)
        for parameter in (*self.head.parameters(), *self.overview_head.parameters()):
            nn.init.zeros_(parameter)

    @replayed
    def prepare(self, frame: Tensor) -> Tensor:
        """For training on crops: each pixel's detail, then what ``_split`` gives for its cell."""
        part = self._rounded((0, 0, frame.shape[3], frame.shape[2]))
        with torch.autocast(frame.device.type, enabled=False):
            detail, cells = self._split(frame, part)
            cells = _cut(cells, part, CELL)
            cells = torch.cat([cells, self._positions(size_of(cells), CELL).expand(len(cells), -1, -1, -1)], 1)
            return window(torch.cat([detail, F.interpolate(cells, scale_factor=CELL)], 1), 0, 0, *size_of(frame))

    def forward(self, prepared: Tensor, overview: Tensor | None = None) -> Tensor:
        """Restore crops, given the overview of each one's frame. Without it, they are taken for whole frames."""
        rows, columns = self.camera.frame_size
        overview = shrink(prepared[..., :rows, :columns], self.overview_cell) if overview is None else overview
        detail, cells = prepared[:, : self.channels], prepared[:, self.channels :, ::CELL, ::CELL]
        correction, context = self._survey(overview[:, self.channels : -2])

        def at(image: Tensor, positions: Tensor) -> Tensor:
            down = _hats(positions[:, 0, :, 0], image.shape[2])
            across = _hats(positions[:, 1, 0], image.shape[3])
            return down @ image.float() @ across.mT

        with torch.autocast(prepared.device.type, enabled=False):
            fine = at(correction, cells[:, -2:]), at(self._gains(), cells[:, -2:])
            context = at(context, shrink(cells[:, -2:], self.unet.multiple))
        restored = self._refine(detail, cells[:, :-2], *fine, context)
        # The result is clipped, so light above white is hardly an error. That lets lamps come out white.
        return restored - 0.9 * (restored - self.camera.optics.peak).relu() if self.training else restored

    def restore(self, frame: Tensor) -> Tensor:
        return self.restore_part(frame, (0, 0, frame.shape[3], frame.shape[2]))

    def restore_part(self, frame: Tensor, part: Window) -> Tensor:
        """As ``prepare`` and ``forward``, but the cells never become pixels, and only the part's pixels cost time."""
        (left, top, width, height), region = part, self._rounded(part)
        with torch.autocast(frame.device.type, enabled=False):
            detail, cells = self._split(frame, region)
            correction, context = self._survey(shrink(cells, self.overview_cell // CELL))

        def at(image: Tensor, cell: int) -> Tensor:
            """An image on the overview's grid, on the part's cells of this side."""
            image, within = _around(image, region, self.overview_cell, cell)
            size = [n * self.overview_cell // cell for n in size_of(image)]
            return _cut(F.interpolate(image, size, mode="bilinear"), within, cell)

        gains = self._gains().to(_precision(frame), memory_format=torch.channels_last)
        maps = at(correction, CELL), at(gains, CELL), at(context, self.multiple)
        restored = self._refine(detail, _cut(cells, region, CELL), *maps)
        return window(restored, top - region[1], left - region[0], height, width)

    def _rounded(self, part: Window) -> Window:
        """The smallest window around a part whose edges are multiples of ``multiple``."""
        left, top = (n - n % self.multiple for n in part[:2])
        right, bottom = (n + -n % self.multiple for n in (part[0] + part[2], part[1] + part[3]))
        return left, top, right - left, bottom - top

    @property
    def _overview_size(self) -> Size:
        rows, columns = (-(-n // self.overview_cell) for n in self.camera.frame_size)
        return rows, columns

    def _split(self, frame: Tensor, region: Window) -> tuple[Tensor, Tensor]:
        """The region's detail within its cells, and the whole frame's cells: the scene, its finer part, what
        deblurring adds to it, and the maps of clipping and flare."""
        self.camera.check_size(frame)
        inverse, peak = cell_inverse(self.camera), self.camera.optics.peak
        light = inverse.to_light(self.camera.optics.displace(frame.float(), -1))
        seen = block_means(light, CELL).contiguous()
        dehazed, sharpening, maps = inverse(seen)
        scene = inverse.from_light(dehazed + sharpening)
        sharpening = scene - inverse.from_light(dehazed) if inverse.tone else sharpening
        finer = scene - interpolated(shrink(scene, 4), 4, size_of(scene))
        cells = torch.cat([scene * (4 / peak) - 1, finer * (8 / peak), sharpening * (8 / peak), maps], 1)

        def pixels(image: Tensor) -> Tensor:
            return interpolated(_cut(image, region, CELL).contiguous(memory_format=torch.channels_last), CELL)

        if not inverse.tone:  # straight after a convolution, onnxruntime would pad the colours to 16 and enlarge those
            return pixels(seen * -1).add_(_cut(light, region, 1)), cells
        sharp = inverse.from_light(
            pixels(dehazed - seen / inverse.core_sum) + _cut(light, region, 1) / inverse.core_sum
        )
        return (sharp - pixels(inverse.from_light(dehazed))) * inverse.core_sum, cells

    def _positions(self, size: Size, cell: int) -> Tensor:
        """The row and column (1, 2, H, W) of cells of this side, from -1 to 1 over the overview."""
        axes = [
            (torch.arange(n, device=self.knots.device) + 0.5) * (2 * cell / (whole * self.overview_cell)) - 1
            for n, whole in zip(size, self._overview_size, strict=True)
        ]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]

    def _gains(self) -> Tensor:
        with torch.autocast(self.knots.device.type, enabled=False):
            return 1 + _KNOT_GAIN * field(self.knots, self._overview_size)[None]

    def _survey(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """From the overview's cells: a gain and an offset for the scene, and the context for the U-Net's last level."""
        size, multiple = size_of(cells), self.overview.multiple
        positions = self._positions(size, self.overview_cell).expand(len(cells), -1, -1, -1)
        inputs = torch.cat([cells[:, : self.channels], cells[:, -2:], positions], 1)
        inputs = window(inputs, 0, 0, *(n + -n % multiple for n in size))
        features = window(self.overview(self.overview_stem(inputs)), 0, 0, *size)
        # Away from lamps it is silent. There it could only learn its training frames' haze by heart.
        lit = (channel_mean(cells[:, -2:]) * _FLARE_GAIN).clamp(0.0, 1.0)
        return self.overview_head(features) * (_OVERVIEW_GAIN * lit), self.context(features) * lit

    def _refine(self, detail: Tensor, cells: Tensor, correction: Tensor, gains: Tensor, context: Tensor) -> Tensor:
        peak, stem, head, dtype = self.camera.optics.peak, self.stem, self.head, _precision(detail)
        gain, offset = correction.split(self.channels, 1)
        scene = (cells[:, : self.channels] + 1) * (peak / 4) * (gain + 1) + offset * (peak / 4)
        # Constant factors go into the weights, which are far smaller than the images.
        weight = stem.weight * (_DETAIL_GAIN / peak / core_sum(self.camera.optics))
        features = F.conv2d(detail, weight, None, stem.stride, stem.padding)
        features = features.add_(self.cell_stem(cells.to(dtype, memory_format=torch.channels_last)))
        features = self.unet(features, gains.to(dtype, memory_format=torch.channels_last), context.to(dtype))
        assert head.bias is not None
        blocks = F.conv2d(features, head.weight * (_OUTPUT_GAIN * peak), head.bias * (_OUTPUT_GAIN * peak), padding=1)
        return with_detail(scene, blocks, CELL)


def _precision(image: Tensor) -> torch.dtype:
    """What convolutions compute in, here and now."""
    kind = image.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32


def _cut(image: Tensor, part: Window, cell: int) -> Tensor:
    """A part, given in pixels, of an image on cells of this side. Beyond its edge the image is mirrored."""
    left, top, width, height = (n // cell for n in part)
    return window(image, top, left, height, width)


def _around(image: Tensor, part: Window, cell: int, finer: int) -> tuple[Tensor, Window]:
    """Those cells of an image that a part's ``finer`` cells are interpolated from, and where the part lies in them."""
    if cell % finer:
        return image, part
    left, top = (max(0, start // cell - 1) for start in part[:2])
    right, bottom = ((start + length) // cell + 2 for start, length in zip(part[:2], part[2:], strict=True))
    return image[..., top:bottom, left:right], (part[0] - left * cell, part[1] - top * cell, *part[2:])


def _hats(positions: Tensor, count: int) -> Tensor:
    """Matrices (N, 1, positions, count) that interpolate linearly between the centres of the overview's cells."""
    index = ((positions + 1) * (count / 2) - 0.5).clamp(0, count - 1)
    return (1 - (index[:, None, :, None] - torch.arange(count, device=index.device)).abs()).clamp(min=0)
