"""The interface of a restorer."""

from collections.abc import Callable, Mapping
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from udctoolbox.core.component import Model
from udctoolbox.core.devices import twin
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.io.geometry import Window
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.layers.tiling import bytes_per_pixel, tiled
from udctoolbox.registry import RESTORERS

CPU_TILE_BYTES = 1 << 30
_NEVER_TILED = 512 * 512
_LARGE = 4_000_000  # pixels; such a frame's copies, and the holes that many tiles leave in the heap, need room too
_WORTH_COMPILING = 300_000_000  # pixels, for which the plain model takes as long as compiling GPU kernels does
_probed: WeakKeyDictionary["Restorer", float] = WeakKeyDictionary()  # bytes a pixel


class Restorer(Model):
    """Turns degraded images (N, C, H, W) into clean ones, in two steps.

    ``prepare`` sees whole frames, because haze spans them, and learns nothing. ``forward`` sees its result or, in
    training, crops of it that start at even coordinates.
    """

    registry = RESTORERS
    channels: int = 3
    multiple: int = 1
    """``forward`` needs a height and width that are multiples of this..."""
    min_size: int = 1
    """...and at least this."""
    safe_precisions: tuple[str, ...] = ()
    """Of ``"fp16"`` on a GPU and ``"bf16"`` on a CPU, those that cost less than 0.02 dB. They become defaults."""
    fixed_precision: str | None = None
    """The precision of a model that has no choice, such as an exported one."""
    any_space: bool = False
    """Whether it takes images in whichever colour space they are, so that none is converted for it."""
    overview_cell: int | None = None
    """If set, ``forward`` on crops also gets their whole prepared frames, as the means of blocks of this side."""
    crop_cell: int | None = None
    """If set, training crops start at multiples of this and are never flipped: the network learns the PSF itself."""
    restore_part: Callable[[Tensor, Window], Tensor] | None = None
    """If it is a method, inference calls it in the place of both steps, with whole frames and the part to restore."""

    @classmethod
    def recognise(cls, state: Mapping[str, Tensor]) -> Self | None:
        """A restorer with these weights, for ``udctool import``. By default they must fit the default arguments."""
        try:
            with torch.device("meta"):
                shapes = {name: tensor.shape for name, tensor in cls().state_dict().items()}
        except (TypeError, InputError, RuntimeError):  # it needs arguments, an extra or real values
            return None
        if shapes != {name: tensor.shape for name, tensor in state.items()}:
            return None
        (restorer := cls()).load_state_dict(state)
        return restorer

    def prepare(self, frame: Tensor) -> Tensor:
        """Whole-frame work. The result has the frame's height and width, and any number of channels."""
        return frame

    def forward(self, prepared: Tensor) -> Tensor:
        raise NotImplementedError

    def restore(self, frame: Tensor) -> Tensor:
        """Both steps on whole frames of any size. The result is not clipped."""
        height, width = frame.shape[-2:]
        return self(pad_to_multiple(self.prepare(frame), self.multiple, self.min_size))[..., :height, :width]

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        """``forward`` for one frame of any size in bounded memory, with the weights as they are now, in eval mode.

        By default a large frame is cut into blended tiles. ``compiled`` allows code that takes seconds to build.
        """
        device = self.device

        def network(prepared: Tensor) -> Tensor:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                return self(prepared)

        def run(prepared: Tensor) -> Tensor:
            most = self._most_pixels(prepared)
            crowded = prepared.is_cpu and prepared[0, 0].numel() > max(most, _LARGE)
            return tiled(network, prepared, most // 2 if crowded else most, self.multiple)

        return run

    def _most_pixels(self, prepared: Tensor) -> int:
        """How much of a frame fits in memory at once."""
        if prepared[0, 0].numel() <= _NEVER_TILED:
            return _NEVER_TILED
        channels, device = prepared.shape[1], prepared.device
        if self not in _probed:
            with seeded("probe", device=device), torch.autocast(device.type, enabled=False):
                _probed[self] = bytes_per_pixel(twin(self), channels, self.multiple, device)
        budget = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else CPU_TILE_BYTES
        return max(_NEVER_TILED, int(budget / _probed[self]))

    def worth_compiling(self, pixels: int) -> bool:
        """Whether restoring this many pixels repays the time that ``for_inference`` may spend on compiling."""
        return pixels >= _WORTH_COMPILING

    def speed_up_training(self, *, compiled: bool) -> None:
        """Switch to faster forms of the same layers on the present device, if there are any."""
