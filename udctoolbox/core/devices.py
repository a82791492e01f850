"""Choosing a device, and moving models to it."""

from collections.abc import Callable
from itertools import chain
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from udctoolbox.errors import InputError

Device = str | torch.device | None
Module = TypeVar("Module", bound=nn.Module)
_TABLES = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict)}  # children, tensors and hooks


def pick_device(device: Device = None) -> torch.device:
    """The named device, checked, or by default a CUDA GPU if there is one."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"Cannot use the device {str(device)!r}: {reason}. Try 'cpu'.") from error
    return torch.device(device)


def with_index(device: Device) -> torch.device:
    """The device as its tensors report it: ``cuda`` becomes the current GPU."""
    device = torch.device(device or "cpu")
    if device.type == "cpu":
        return torch.device("cpu")
    return device if device.index is not None or device.type == "meta" else torch.empty(0, device=device).device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def computes_in_bf16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 arithmetic; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def move(module: Module, device: torch.device) -> Module:
    """Move a module that the toolbox built itself, in place. For a caller's model, use ``placed``."""
    return module._apply(lambda tensor: _laid_out(tensor, device))


def placed(module: Module, device: Device = None) -> Module:
    """A module in eval mode on the device, in the layout that is fastest there, without changing the one given.

    That is the module itself if it is so already, and otherwise a twin, which shares the tensors that need not move.
    """
    target = with_index(pick_device(device))
    settled = all(_laid_out(tensor, target) is tensor for tensor in chain(module.parameters(), module.buffers()))
    return in_eval_mode(module) if settled else twin(module, lambda tensor: _laid_out(tensor, target))


def in_eval_mode(module: Module) -> Module:
    """The module if all of it is in eval mode, and otherwise a twin that is."""
    return twin(module) if any(part.training for part in module.modules()) else module


def twin(module: Module, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Module:
    """A copy in eval mode that shares the tensors' memory. Its mode, hooks and attributes are its own.

    Other threads may be running the module, so nothing may be set on that, even for the length of a call.
    """
    made: dict[int, Any] = {id(part): object.__new__(type(part)) for part in module.modules()}
    with torch.inference_mode(False), torch.no_grad():
        made |= {id(weight): nn.Parameter(convert(weight), weight.requires_grad) for weight in module.parameters()}
        made |= {id(buffer): convert(buffer) for buffer in module.buffers()}

    def own(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(own, value))
        if isinstance(value, MethodType):
            return MethodType(value.__func__, own(value.__self__))
        return made.get(id(value), value)

    for part in module.modules():
        state = made[id(part)].__dict__
        for name, value in list(vars(part).items()):
            if name not in _TABLES:
                state[name] = own(value)
            else:
                state[name] = type(value)((key, own(item)) for key, item in value.items()) if value else type(value)()
        state["training"] = False
    return made[id(module)]


def _laid_out(tensor: Tensor, device: torch.device) -> Tensor:
    """Convolutions are fastest with channels-last weights on every device."""
    return tensor.to(device, memory_format=torch.channels_last) if tensor.ndim == 4 else tensor.to(device)
