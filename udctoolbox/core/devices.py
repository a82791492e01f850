"""Choosing a device, and moving models to it."""

from typing import TypeVar

import torch

from udctoolbox.errors import InputError

Device = str | torch.device | None
Module = TypeVar("Module", bound=torch.nn.Module)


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


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def computes_in_bf16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 arithmetic; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def move(module: Module, device: torch.device) -> Module:
    """A module on the device, with its convolutions' weights channels-last, which is the fastest layout everywhere."""
    # `to(memory_format=...)` refuses a five-dimensional buffer, such as a grid of PSFs.
    return module.to(device)._apply(lambda t: t.to(memory_format=torch.channels_last) if t.ndim == 4 else t)
