"""The physics-guided restorer that sees the whole frame, which is what removing flare takes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from udctoolbox.camera.derived import derived
from udctoolbox.camera.highlights import invert_with_lamps
from udctoolbox.camera.inverse import core_sum
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.core.replay import replayed
from udctoolbox.errors import InputError
from udctoolbox.layers.grids import power_of_two, shrink, size_of
from udctoolbox.layers.tiling import tiled
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.guided import residual_blocks
from udctoolbox.restorers.physical import CameraRestorer

_OVERVIEW_SIDE = 64  # cells, at most
_DIMMEST = 0.02  # of white: a darker frame is not brightened further for the networks
_TILE_PIXELS = 2_200_000
_DIFFERENCE_GAIN, _CORRECTION_GAIN = 2.0, 0.05  # bring the networks' inputs and outputs to a deviation of about one


class OverviewNet(nn.Module):
    """A U-Net on the reduced frame, with the frame's mean features added at its bottom."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(inputs, widths[0], 3, padding=1)
        self.encoders, self.decoders = (
            nn.ModuleList(residual_blocks(w, 1) for w in ws) for ws in (widths, widths[:-1])
        )
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 1) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.mean = nn.Sequential(nn.Linear(widths[-1], widths[-1]), nn.ReLU(), nn.Linear(widths[-1], widths[-1]))
        self.head = nn.Conv2d(widths[0], outputs, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The head's output, and the features before it."""
        features, skips = self.encoders[0](self.stem(inputs.contiguous(memory_format=torch.channels_last))), []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(features)
            features = encoder(down(F.avg_pool2d(features, 2, ceil_mode=True)))
        features = features + self.mean(features.mean((2, 3)))[..., None, None]
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            skip = skips.pop()
            features = decoder(F.interpolate(up(features), size_of(skip), mode="bilinear") + skip)
        return self.head(features), features


@RESTORERS.register_module()
class WholeFrameGuided(CameraRestorer):
    """Inverts a calibrated camera with its lamps, then corrects the result with a network that sees the whole frame.

    One U-Net works on an *overview*: the frame reduced to at most 64 cells a side, with each cell's position. It
    corrects wide errors, such as flare that the inverse left, and passes its features to a second U-Net, which works on
    2x2 blocks of pixels and so knows their Bayer phase. Both see the frame divided by its brightness, so a brighter
    frame gives a result that is brighter alike. Untrained, it returns the first Wiener estimate.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        widths: Channels of the second U-Net at 1/2, 1/4, ... of the frame's resolution.
        depths: Residual blocks at each of those, on the way down and again on the way up.
        overview_widths: Channels of the first U-Net at each of its levels.
        penalties: Of the Wiener estimates.
    """

    safe_precisions = ("fp16", "bf16")
    overview_cell: int

    def __init__(
        self,
        *,
        camera: Any,
        widths: Sequence[int] = (32, 64, 96),
        depths: Sequence[int] = (1, 1, 2),
        overview_widths: Sequence[int] = (32, 48, 64, 64),
        penalties: Sequence[float] = (0.2, 1.5, 0.025),
    ) -> None:
        super().__init__(camera)
        if not (widths and overview_widths and penalties) or len(widths) != len(depths) or min(penalties) <= 0:
            raise InputError("WholeFrameGuided needs a depth for each width, and at least one penalty, all positive.")
        self.penalties = tuple(penalties)
        self.multiple = self.min_size = 2 ** len(widths)
        self.overview_cell = max(8, power_of_two(max(self.camera.frame_size)) // _OVERVIEW_SIDE)
        inputs = self.channels * (len(penalties) + 2) + 2
        self.overview = OverviewNet(inputs + 2, 2 * self.channels + 1, overview_widths)
        self.context = nn.Conv2d(overview_widths[0], widths[-1], 1)
        self.stem = nn.Conv2d(4 * inputs, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(map(residual_blocks, widths, depths))
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(map(residual_blocks, widths[:-1], depths))
        self.head = nn.Conv2d(widths[0], 4 * (self.channels + 1), 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def network_state(self) -> dict[str, Tensor]:
        """The weights without the camera's, which serve any other camera too."""
        return {name: value for name, value in self.state_dict().items() if not name.startswith("camera.")}

    @replayed
    def prepare(self, frame: Tensor) -> Tensor:
        """Channels, in units of the frame's brightness: the first estimate less one; what the frame itself, the dehazed
        frame and the other estimates add to it. Then the maps of clipping and flare, the row, column and brightness."""
        self.camera.check_size(frame)
        optics, (count, _, height, width) = self.camera.optics, frame.shape
        with torch.autocast(frame.device.type, enabled=False):
            frame = frame.float().contiguous()
            inversion = invert_with_lamps(self.camera, frame, self.penalties)
            first, *others = inversion.estimates.split(self.channels, 1)
            cells = shrink(first, 8).clamp(0.0, float(optics.peak))
            level = cells.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=_DIMMEST * optics.peak)
            others = [optics.displace(frame, -1) / _dimming(optics), inversion.dehazed, *others]
            rows, columns = ((torch.arange(n, device=frame.device) + 0.5) * (2 / n) - 1 for n in (height, width))
            parts = [first / level - 1, *((other - first).mul_(_DIFFERENCE_GAIN / level) for other in others)]
            maps = [inversion.clipped, inversion.flare, rows[:, None], columns, level]
            del inversion, first, others  # to make room for the result, at 12 MP
            return torch.cat([*parts, *(plane.expand(count, 1, height, width) for plane in maps)], 1)

    def forward(self, prepared: Tensor, overview: Tensor | None = None) -> Tensor:
        """Restore crops, given the overview of each one's frame. Without it, they are taken for whole frames."""
        overview = self._reduce(prepared) if overview is None else overview
        return self.refine(prepared, overview, *self.overview(overview[:, :-1]))

    def _reduce(self, prepared: Tensor) -> Tensor:
        rows, columns = self.camera.frame_size
        return shrink(prepared[..., :rows, :columns], self.overview_cell)

    def corrected(self, prepared: Tensor, correction: Tensor) -> Tensor:
        """The first estimate under the overview's gain, offset and share of the frame, in units of brightness."""
        gain, offset, share = (0.2 * correction.float()).split(self.channels, 1)
        first, difference = prepared[:, : 2 * self.channels].split(self.channels, 1)
        return torch.addcmul(offset, first + 1, gain + 1).addcmul_(share, difference)

    def refine(self, prepared: Tensor, overview: Tensor, correction: Tensor, context: Tensor) -> Tensor:
        """The second U-Net, given the overview and both outputs of the first."""
        colours = self.channels
        with torch.autocast(prepared.device.type, enabled=False):
            down = _interpolation(prepared[:, -3, :, 0], overview[:, -3, :, 0])
            across = _interpolation(prepared[:, -2, 0], overview[:, -2, 0]).mT
            base = self.corrected(prepared, down @ correction.float() @ across)
        parts = (part.to(correction.dtype).permute(0, 2, 3, 1) for part in (base.detach() - 1, prepared[:, colours:-3]))
        blocks = rearrange(torch.cat(list(parts), 3), "n (h a) (w b) c -> n h w (a b c)", a=2, b=2)
        features = self.encoders[0](self.stem(blocks.permute(0, 3, 1, 2)))
        skips = []
        for level, (reduce, encoder) in enumerate(zip(self.downs, self.encoders[1:], strict=True), 2):
            skips.append(features)
            features = reduce(features)
            if level == len(self.encoders):
                middle = slice(self.multiple // 2, None, self.multiple)
                features = features + self.context(down[..., middle, :] @ context @ across[..., middle])
            features = encoder(features)
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            features = decoder(up(features).add_(skips.pop()))
        offset, share = F.pixel_shuffle(self.head(features), 2).float().split(colours, 1)
        unsharp = prepared[:, 2 * colours : 3 * colours]  # the dehazed frame, to fall back on where the estimate rings
        return base.add(offset, alpha=_CORRECTION_GAIN).addcmul(share, unsharp, value=0.1) * prepared[:, -1:]

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        """Tiles of a large frame share its overview."""

        def run(prepared: Tensor) -> Tensor:
            with torch.autocast(prepared.device.type, dtype, enabled=dtype != torch.float32):
                overview = self._reduce(prepared)
                shared = overview, *self.overview(overview[:, :-1])
                crowded = prepared.is_cpu and prepared[0, 0].numel() > 2 * _TILE_PIXELS  # the frame itself needs room
                most = _TILE_PIXELS // 2 if crowded else _TILE_PIXELS
                return tiled(lambda tile: self.refine(tile, *shared), prepared, most, self.multiple)

        return run


@derived
def _dimming(optics: FittedOptics) -> Tensor:
    """The ratio (C, 1, 1) of a grey scene's degraded image to its clean one."""
    haze, grey = optics.haze(), optics.core.new_full((1, 1, 1), 0.2 * optics.peak)
    passed = core_sum(optics) + haze.kernel.sum((1, 2), keepdim=True) * haze.shading.mean((1, 2), keepdim=True)
    return optics.from_light(grey * passed * optics.cell_gain()[0].mean((1, 2), keepdim=True)) / optics.from_light(grey)


def _interpolation(wanted: Tensor, known: Tensor) -> Tensor:
    """Matrices (N, 1, wanted, known) that interpolate linearly between evenly spaced positions, in either order."""
    spacing = (known.amax(1) - known.amin(1)).view(-1, 1, 1) / max(1, known.shape[1] - 1) + 1e-3
    wanted = wanted.maximum(known.amin(1, keepdim=True)).minimum(known.amax(1, keepdim=True))
    weights = (1 - (wanted[:, :, None] - known[:, None]).abs() / spacing).clamp(min=0)
    return (weights / weights.sum(2, keepdim=True))[:, None]
