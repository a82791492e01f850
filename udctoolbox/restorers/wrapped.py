"""A plain ``nn.Module`` or a function as a restorer."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from udctoolbox.core.component import ModelInfo, Space
from udctoolbox.core.devices import Device, pick_device, twin
from udctoolbox.errors import InputError
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.restorers.base import Restorer
from udctoolbox.zoo.loading import ModelLike

Network = Callable[[Tensor], Tensor]
RestorerLike = ModelLike | Network
_USUAL_MULTIPLE = 64  # enough for a U-Net of seven levels, or for windows of 8 at an eighth of the resolution


class Wrapped(Restorer):
    """Runs a network as its own code would: on whole frames, in PyTorch's default layout. ``wrap`` makes one."""

    def __init__(self, network: Network, channels: int, multiple: int | None, input_space: Space | None) -> None:
        super().__init__()
        self.network, self.channels, self.multiple = network, channels, multiple or 1
        self.pads_if_needed, self.any_space = multiple is None, input_space is None
        self.info = ModelInfo(input_space=input_space or "linear")
        self.name: str = getattr(network, "__name__", type(network).__name__)
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # gives a function a device

    def on(self, device: Device) -> "Wrapped":
        """A twin in eval mode on the device. Its weights keep their layout, since a network may call ``view``."""
        target = pick_device(device)
        if any(_is_compiled(part) for part in self.modules()):  # a twin would still run the caller's own module
            with torch.no_grad():
                return deepcopy(self).to(target).eval()
        return twin(self, lambda tensor: tensor.to(target))

    def forward(self, prepared: Tensor) -> Tensor:
        padded = pad_to_multiple(prepared, _USUAL_MULTIPLE) if self.pads_if_needed else prepared
        try:
            return self._call(prepared)
        except (RuntimeError, ValueError, AssertionError):  # how networks refuse a size
            if padded is prepared:
                raise
        return self._call(padded)[..., : prepared.shape[2], : prepared.shape[3]]

    def _call(self, image: Tensor) -> Tensor:
        dtype = next((weight.dtype for weight in self.parameters() if weight.is_floating_point()), image.dtype)
        given = image.to(dtype, copy=True, memory_format=torch.contiguous_format)  # it may work in place
        output = self.network(given)
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.shape == image.shape):
            found = f"{output.dtype} {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{self.name} must turn a float tensor (N, C, H, W) into one of the same shape, but for "
                f"{tuple(image.shape)} it returned a {found}. Pass a function that picks or converts its result."
            )
        # The network may reuse its output's buffer, and results are clipped in place.
        return output.to(image.device, image.dtype, copy=True)

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Network:
        def run(prepared: Tensor) -> Tensor:
            with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                return self(prepared)

        return run

    def weights(self) -> list[nn.Parameter]:
        """A module's parameters, or those that a function is seen to use."""
        if isinstance(self.network, nn.Module):
            return list(self.parameters())
        with torch.no_grad(), _Watch() as watch:
            self(torch.zeros(1, self.channels, *[4 * _USUAL_MULTIPLE] * 2, device=self.device))
        return list(watch.parameters.values())

    def config(self) -> dict[str, Any]:
        raise InputError(f"To save, train or export {self.name}, make it a registered subclass of Restorer.")


def _is_compiled(module: nn.Module) -> bool:
    wraps_another = "_orig_mod" in dict(module.named_children())
    return isinstance(module, torch.jit.ScriptModule) or wraps_another or module._compiled_call_impl is not None


class _Watch(TorchFunctionMode):
    """Collects the parameters that this thread passes to torch's functions."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[int, nn.Parameter] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = (*args, *(kwargs or {}).values())
        self.parameters |= {id(value): value for value in given if isinstance(value, nn.Parameter)}
        return function(*args, **kwargs or {})


def wrap(
    network: Network, *, channels: int = 3, multiple: int | None = None, input_space: Space | None = None
) -> Wrapped:
    """A restorer that calls a module or a function, from float images (N, C, H, W) with white at 1 to the same.

    Frames are padded to a ``multiple``; by default only if the network refuses their size, and then to one of 64.
    With an ``input_space``, images in the other colour space are converted for it; by default none is.
    """
    if isinstance(network, type) or not callable(network):
        raise InputError(f"A restorer must be a module's instance or a function, not {network!r}.")
    if min(channels, 1 if multiple is None else multiple) < 1:
        raise InputError("channels and multiple must be at least 1.")
    return Wrapped(_bare(network), channels, multiple, input_space)


def _bare(network: Network) -> Network:
    """A module without what a training script wraps it in.

    Compiled, it would compile again for each size of frame, and distributed, it would wait for the other processes.
    """
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _bare(network.module)
    return _bare(network._orig_mod) if hasattr(network, "_orig_mod") else network
