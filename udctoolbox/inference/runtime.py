"""How a restorer is run on whole frames: its precision, its fast paths and self-ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import torch
from torch import Tensor

from udctoolbox.core.devices import computes_in_bf16, in_eval_mode
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.geometry import Window
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.dwformer.cpu.choice import LONG_JOB

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_WORTH_REDUCING = 500_000  # pixels in a frame on a GPU; a smaller one takes little time at any precision


@dataclass
class Runtime:
    """The options of one job, during which the restorer's weights must not change."""

    precision: str = "auto"
    """``fp32``, ``fp16`` or ``bf16``. ``auto`` reduces it for large frames, if the restorer says that is safe."""
    self_ensemble: bool = False
    """Average over the eight flips and turns, for models that were trained with them."""
    compiled: bool | None = None
    """Whether the job is long enough to compile kernels for. A large frame may get them in any case."""
    used: set[str] = field(default_factory=set, init=False)
    """The precisions that frames have been restored in."""
    _expected: int = field(default=0, init=False, repr=False)
    _networks: dict[object, Callable[[Tensor], Tensor]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.precision not in (choices := ["auto", *DTYPES]):
            raise unknown("precision", self.precision, choices)

    def expect(self, pixels: int) -> None:
        """Say how large the job is, so that a long one compiles at once."""
        self._expected = pixels

    def check(self, restorer: Restorer) -> None:
        """Refuse options that do not suit the restorer."""
        if self.self_ensemble and restorer.frame_size:
            raise InputError(
                f"{type(restorer).__name__} models one camera, which flips would change. Drop self-ensemble."
            )
        if self.precision == "fp16" and restorer.device.type == "cpu":
            raise InputError("fp16 is for GPUs. On a CPU, use bf16 or fp32.")

    def __call__(self, restorer: Restorer, frames: Tensor, part: Window | None = None) -> Tensor:
        """Restore (N, C, H, W) in the model's own colour space, and clip the result to its range.

        Given a ``part`` of the frames, only that comes back, and a restorer with ``restore_part`` saves the rest.
        """
        self.check(restorer)
        left, top, width, height = part = part or (0, 0, frames.shape[3], frames.shape[2])
        with torch.no_grad(), seeded("restore", device=frames.device):
            frames, direct = frames.contiguous(memory_format=torch.channels_last), in_eval_mode(restorer).restore_part
            if not direct:
                frames = pad_to_multiple(in_eval_mode(restorer).prepare(frames), restorer.multiple, restorer.min_size)
                frames = frames.contiguous(memory_format=torch.channels_last)  # here, so that the other copy is freed
            # A one-step restorer compiles nothing, so the frames of a long job need not be large for bf16 to pay.
            pixels = max(height * width, self._expected if direct else 0)
            for precision in self._precisions(restorer, frames.device, pixels):
                if direct:
                    with torch.autocast(frames.device.type, DTYPES[precision], enabled=precision != "fp32"):
                        restored = direct(frames, part)
                else:
                    restored = self._apply(self._network(restorer, precision, frames), frames)
                    restored = restored[..., top : top + height, left : left + width]
                if restored.sum().isfinite():
                    self.used.add(precision)
                    return restored.clamp_(*restorer.info.input_range)
        raise FloatingPointError(f"{type(restorer).__name__} produced NaN or infinite values in {precision}.")

    def _precisions(self, restorer: Restorer, device: torch.device, pixels: int) -> list[str]:
        """Those to try in turn: float16 can overflow."""
        if restorer.fixed_precision:
            return [restorer.fixed_precision]
        if self.precision != "auto":
            return [self.precision]
        if pixels < (LONG_JOB if device.type == "cpu" else _WORTH_REDUCING):  # DWFormer's bf16 is compiled
            return ["fp32"]
        reduced = "fp16" if device.type == "cuda" else "bf16" if computes_in_bf16(device) else None
        return [reduced, "fp32"] if reduced and reduced in restorer.safe_precisions else ["fp32"]

    def _network(self, restorer: Restorer, precision: str, prepared: Tensor) -> Callable[[Tensor], Tensor]:
        pixels = max(self._expected, prepared[:, 0].numel())
        compiled = restorer.worth_compiling(pixels) if self.compiled is None else self.compiled
        if (key := (restorer, precision, compiled)) not in self._networks:
            dtype = DTYPES.get(precision, torch.float32)
            self._networks[key] = in_eval_mode(restorer).for_inference(dtype, compiled=compiled)
        return self._networks[key]

    def _apply(self, network: Callable[[Tensor], Tensor], prepared: Tensor) -> Tensor:
        def each(frames: Tensor) -> Tensor:
            outputs = [network(frame) for frame in frames.contiguous(memory_format=torch.channels_last).split(1)]
            # The result is clipped in place, so it must not be the caller's own tensor.
            return torch.cat(outputs) if len(outputs) > 1 or outputs[0].data_ptr() == frames.data_ptr() else outputs[0]

        total = each(prepared).float()
        if not self.self_ensemble:
            return total
        for flip, turns in list(product(([], [3]), range(4)))[1:]:
            total += each(prepared.flip(flip).rot90(turns, (2, 3))).rot90(-turns, (2, 3)).flip(flip)
        return total.div_(8)
