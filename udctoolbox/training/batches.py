"""Training batches as a function of the seed and the step, which is what makes resuming instant and exact."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.seeding import derive_seed
from udctoolbox.data.cache import CachedPair, array_opener, save_array
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.layers.grids import shrink
from udctoolbox.training.settings import Settings
from udctoolbox.training.task import Batch

_AT_LAMPS = 0.25  # the share of simulated crops that are put on a lamp; random crops of a large frame seldom meet one
Prepare = Callable[[Tensor], Tensor]
Window = Callable[[int, int], tuple[slice, slice]]
"""From a frame's height and width to the rows and columns of a crop. Crops are (H, W, C)."""


def _overview(frame: Batch, cell: int, exact: bool) -> Batch:
    """A whole frame (H, W, C), reduced."""
    reduced = (shrink(tensor.permute(2, 0, 1)[None].float(), cell)[0].permute(1, 2, 0) for tensor in frame.tensors())
    return replace(frame.with_tensors(reduced), exact=torch.full((1, 1, 1), float(exact), device=frame.clean.device))


class RealFrames:
    """Cached pairs, with ``prepare`` applied to each whole degraded frame once."""

    def __init__(self, pairs: Sequence[CachedPair], prepare: Prepare, device: torch.device) -> None:
        self.pairs, self.prepare, self.device = pairs, prepare, device
        self.open = array_opener()
        self.prepared: dict[int, Path] = {}
        self.overviews: dict[int, Batch] = {}
        self.masked = any(pair.mask for pair in pairs)
        self.resident: dict[Path, Tensor] = {}
        self.room = 1 << 30  # bytes of whole frames that stay on a GPU
        self.unchanged = False  # whether `prepare` has turned out to be the identity

    def crop(self, choice: float, window: Window, cell: int | None = None) -> Batch:
        index = int(choice * len(self.pairs))
        pair = self.pairs[index]
        if index not in self.prepared:
            self.prepared[index] = self._prepare(pair)
        if cell and index not in self.overviews:
            self.overviews[index] = _overview(self._region(index, (slice(None), slice(None))), cell, exact=False)
        return replace(self._region(index, window(*pair.shape[:2])), overview=self.overviews.get(index))

    def _region(self, index: int, region: tuple[slice, slice]) -> Batch:
        pair = self.pairs[index]
        mask = torch.tensor(self.open(pair.mask)[region][..., None], device=self.device).float() if pair.mask else None
        return Batch(self._cut(self.prepared[index], region), self._cut(pair.clean, region), mask)

    def _cut(self, path: Path, region: tuple[slice, slice]) -> Tensor:
        on_gpu = self.device.type == "cuda"
        if on_gpu and path not in self.resident and self.room > 0:
            self.resident[path] = self._load(self.open(path))
            self.room -= self.resident[path].nbytes
        if path in self.resident:
            return self.resident[path][region]
        return self._load(self.open(path)[region], pinned=on_gpu)

    def _load(self, pixels: np.ndarray, pinned: bool = False) -> Tensor:
        """Prepared frames stay float16, as simulated ones are: a GPU stacks crops in one go if they are of one type."""
        image = to_tensor(pixels, self.device, pinned=pinned).permute(1, 2, 0)
        return image.half() if pixels.dtype == np.float16 else image

    def _prepare(self, pair: CachedPair) -> Path:
        path = pair.degraded.with_suffix(".prepared.npy")
        if not self.unchanged and not path.exists():
            frame = to_tensor(self.open(pair.degraded), self.device)[None]
            prepared = _whole_frame(self.prepare, frame)
            self.unchanged = prepared is frame
            if not self.unchanged:
                save_array(path, to_pixels(prepared[0], np.float16))
        return pair.degraded if self.unchanged else path


class SimulatedFrames:
    """A sliding window over a simulation's frames. They are made when first needed, and dropped when passed."""

    def __init__(self, simulation: Simulation, prepare: Prepare, size: int, refresh: int) -> None:
        self.simulation, self.prepare, self.size, self.refresh = simulation, prepare, size, refresh
        self.first = -1
        self.frames: dict[int, Batch] = {}
        self.lamps: dict[int, list[list[int]]] = {}
        self.scenes: dict[int, Future[Tensor]] = {}
        self.threads = ThreadPoolExecutor(4)

    def advance(self, step: int) -> None:
        if self.first == step // self.refresh:
            return
        self.first = step // self.refresh
        self.frames = {index: frame for index, frame in self.frames.items() if index >= self.first}
        self.lamps = {index: places for index, places in self.lamps.items() if index >= self.first}
        self.scenes = {index: scene for index, scene in self.scenes.items() if index >= self.first}
        if self.simulation.generator.device.type != "cpu":  # a GPU must not wait for the CPU to draw scenes
            for index in range(self.first, self.first + self.size + 4):
                if index not in self.frames and index not in self.scenes:
                    self.scenes[index] = self.threads.submit(self._scene, index)

    def _scene(self, index: int) -> Tensor:
        """Scenes that are ahead of the window wait in pinned memory, from which copying does not wait for the GPU."""
        scene = self.simulation.scene(index)
        return scene.pin_memory() if index >= self.first + self.size and torch.cuda.is_available() else scene

    def crop(self, choice: float, window: Window, cell: int | None = None) -> Batch:
        index = self.first + int(choice * self.size)
        if index not in self.frames:
            prepared, clean = self._make(index)
            frame = Batch(
                _for_cropping(prepared, torch.float16),
                _for_cropping(clean, torch.float32 if clean.is_cuda else torch.float16),
            )
            self.frames[index] = replace(frame, overview=_overview(frame, cell, exact=True)) if cell else frame
            self.lamps[index] = _edges_of_white(clean) if self.simulation.lamps else []
        frame = self.frames[index]
        region = window(*frame.clean.shape[:2])
        if self.lamps[index] and (draw := choice * self.size % 1 / _AT_LAMPS) < 1:
            place = self.lamps[index][int(draw * len(self.lamps[index]))]
            region = _over(region[0], place[0], frame.clean.shape[0]), _over(region[1], place[1], frame.clean.shape[1])
        return Batch(frame.degraded[region], frame.clean[region], overview=frame.overview)

    def _make(self, index: int) -> tuple[Tensor, Tensor]:
        """A prepared frame and its clean image."""
        scene = self.scenes.pop(index).result() if index in self.scenes else self.simulation.scene(index)
        degraded, clean = self.simulation.pair(index, scene.to(self.simulation.generator.device, non_blocking=True))
        return _whole_frame(self.prepare, degraded[None])[0], clean


def _edges_of_white(clean: Tensor) -> list[list[int]]:
    """The rows and columns of blocks that are partly white."""
    share = shrink((clean.amin(0) > 0.999).float()[None, None], 32)[0, 0]
    return (32 * ((share > 0) & (share < 1)).nonzero() + 16).tolist()


def _over(span: slice, place: int, length: int) -> slice:
    """A random span, moved so that it covers a place and still starts at an even coordinate."""
    size = span.stop - span.start
    start = min(max(0, place - span.start % size), length - size) // 2 * 2
    return slice(start, start + size)


def _for_cropping(frame: Tensor, dtype: torch.dtype) -> Tensor:
    """(H, W, C) as batches are laid out, so that a crop is copied in whole rows."""
    return frame[None].to(dtype, memory_format=torch.channels_last)[0].permute(1, 2, 0)


def _whole_frame(prepare: Prepare, frame: Tensor) -> Tensor:
    with torch.no_grad():
        return prepare(frame)


def check_shares(batch_size: int, processes: int) -> None:
    if batch_size % processes:
        raise InputError(f"batch_size {batch_size} cannot be shared evenly by {processes} processes.")


class Batches:
    """Draws each batch whole and gives every process its part, so the crops do not depend on how many there are."""

    def __init__(
        self,
        settings: Settings,
        real: RealFrames,
        simulated: SimulatedFrames | None,
        rank: int = 0,
        processes: int = 1,
        overview_cell: int | None = None,
        crop_cell: int | None = None,
    ) -> None:
        self.grid, self.flips = crop_cell or 2, settings.flips and not crop_cell
        self.settings, self.real, self.simulated, self.overview_cell = settings, real, simulated, overview_cell
        if overview_cell and settings.turns:
            raise InputError("This model knows each pixel's row and column, which turns would swap. Set turns=False.")
        check_shares(settings.batch_size, processes)
        self.part = slice(rank, None, processes)

    def draw(self, step: int, number: int = 0) -> Batch:
        """The ``number``-th batch of a step."""
        settings = self.settings
        rng = np.random.default_rng(derive_seed(settings.seed, "batch", step, number))
        simulated = int(settings.batch_size * settings.simulated_share + rng.random())  # exact on average
        is_simulated = rng.permutation(settings.batch_size) < simulated
        if self.simulated:
            self.simulated.advance(step)
        draws = list(zip(is_simulated, rng.random((settings.batch_size, 6)).tolist(), strict=True))
        crops = [self._crop(self.simulated if kind else self.real, *numbers) for kind, numbers in draws[self.part]]
        fields = zip(*(crop.tensors() for crop in crops), strict=True)
        stacks = (torch.cat(field).float().unflatten(0, (len(crops), -1)) for field in fields)
        return crops[0].with_tensors(stack.permute(0, 3, 1, 2) for stack in stacks)

    def _crop(self, frames: RealFrames | SimulatedFrames | None, *numbers: float) -> Batch:
        choice, down, across, flip_rows, flip_columns, turn = numbers
        size, grid = self.settings.crop_size, self.grid

        def window(height: int, width: int) -> tuple[slice, slice]:
            # Even coordinates keep the Bayer phase, on which the noise of a demosaiced image depends.
            top, left = (grid * int(at * ((n - size) // grid + 1)) for at, n in ((down, height), (across, width)))
            return slice(top, top + size), slice(left, left + size)

        assert frames
        crop = frames.crop(choice, window, self.overview_cell)
        crop = _with_mask(crop) if self.real.masked else crop
        if self.flips and (axes := [axis for axis, x in ((0, flip_rows), (1, flip_columns)) if x < 0.5]):
            crop = crop.with_tensors(tensor.flip(axes) for tensor in crop.tensors())
        if self.settings.turns:
            crop = crop.with_tensors(tensor.rot90(int(4 * turn)) for tensor in crop.tensors())
        return crop


def _with_mask(crop: Batch) -> Batch:
    """If any crop of a batch has a mask, all need one."""
    mask = torch.ones_like(crop.clean[..., :1]) if crop.mask is None else crop.mask
    return replace(crop, mask=mask, overview=crop.overview and _with_mask(crop.overview))
