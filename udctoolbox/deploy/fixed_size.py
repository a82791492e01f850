"""Letting TorchScript's exporter trace a model that inverts a camera, for frames of one size.

That exporter is ten times as fast as the newer one on the thousands of operators in an inversion, but it has no
complex numbers. So Fourier transforms become matrix products, which onnxruntime also runs faster than its own DFT.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from udctoolbox.layers.grids import Size, inverse_window

_READING_VALUES = (Tensor.__bool__, Tensor.__float__, Tensor.__index__, Tensor.__int__, Tensor.item, Tensor.tolist)


class FixedSize(TorchFunctionMode):
    """While it is active, sizes are plain numbers, spectra are pairs of real tensors, and values cannot be read."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: dict[Any, Any] = {}
        self.replacements: dict[Any, Callable[..., Any]] = {
            torch.fft.rfft2: self._forward,
            inverse_window: self._inverse,
            torch.complex: lambda real, imag: _Spectrum(real, imag, self),
            Tensor.__len__: partial(_size, dim=0),
            Tensor.size: _size,
            Tensor.shape.__get__: _size,  # type: ignore[attr-defined]
            Tensor.mT.__get__: lambda tensor: tensor.transpose(-2, -1),  # type: ignore[attr-defined]
            # The exporter loses track of shapes in its own versions of these, and then fails or adds operators.
            Tensor.expand: _expand,
            Tensor.narrow: _narrow,
            Tensor.unfold: _unfold,
            F.pad: _pad,
        }
        # It would store the results of these, which are far larger than a camera's constants that they are made from.
        for enlarging in (F.interpolate, torch.tensordot):
            self.replacements[enlarging] = partial(_left_to_the_runtime, enlarging)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func in _READING_VALUES:
            raise NotImplementedError("The model branches on a value, which a trace would take for a constant.")
        return self.replacements.get(func, func)(*args, **kwargs or {})

    def constant(self, key: Any, build: Callable[[], np.ndarray]) -> "_Spectrum":
        """Complex values that the graph holds once. The exporter would copy a plain constant for each use."""
        if key not in self.constants:
            values = build()
            parts = (torch.from_numpy(part.astype(np.float32)) for part in (values.real, values.imag))
            real, imag = (_node("Identity", values.shape, part) for part in parts)
            self.constants[key] = _Spectrum(real, imag, self)
        return self.constants[key]

    def _waves(self, rows: range, columns: range, period: int, weights: Any = 1.0) -> "_Spectrum":
        """The matrix ``weights exp(2 pi i row column / period)``."""
        key = rows, columns, period, np.asarray(weights).tobytes()
        return self.constant(key, lambda: weights * np.exp(np.outer(rows, columns) * (2j * np.pi / period)))

    def _forward(self, image: Tensor, period: Size | None = None) -> "_Spectrum":
        height, width = _size(image)[-2:]
        down, across = period or (height, width)
        waves = self._waves(range(width), range(0, -(across // 2) - 1, -1), across)
        rows = _Spectrum(image @ waves.real, image @ waves.imag, self)
        return self._waves(range(0, -down, -1), range(height), down) @ rows

    def _inverse(self, spectrum: "_Spectrum", width: int, rows: slice, columns: slice) -> Tensor:
        height, count = _size(spectrum.real)[-2:]
        part = self._waves(range(height)[rows], range(height), height) @ spectrum
        twice = 2 * np.arange(count)[:, None] % width > 0  # these frequencies stand for their negatives too
        waves = self._waves(range(count), range(width)[columns], width, (1 + twice) / (height * width))
        return part.real @ waves.real - part.imag @ waves.imag


@dataclass
class _Spectrum:
    """Stands in for a complex tensor."""

    real: Tensor
    imag: Tensor
    mode: FixedSize

    def __mul__(self, transfer: Tensor) -> "_Spectrum":
        """The product with a complex constant."""
        return self._times(self.mode.constant(transfer, transfer.numpy), torch.mul)

    def __matmul__(self, other: "_Spectrum") -> "_Spectrum":
        return self._times(other, torch.matmul)

    def _times(self, other: "_Spectrum", times: Callable[[Tensor, Tensor], Tensor]) -> "_Spectrum":
        real = times(self.real, other.real) - times(self.imag, other.imag)
        return _Spectrum(real, times(self.real, other.imag) + times(self.imag, other.real), self.mode)


class _Node(torch.autograd.Function):
    """One of ONNX's operators. A trace needs no values, so it is not computed."""

    @staticmethod
    def forward(_: Any, kind: str, shape: Sequence[int], attributes: dict[str, Any], *inputs: Tensor) -> Tensor:
        return inputs[0].new_zeros(shape)

    @staticmethod
    def symbolic(graph: Any, kind: str, shape: Sequence[int], attributes: dict[str, Any], *inputs: Any) -> Any:
        return graph.op(kind, *inputs, **attributes)


def _node(kind: str, shape: Sequence[int], *inputs: Tensor, **attributes: Any) -> Tensor:
    return _Node.apply(kind, tuple(shape), attributes, *inputs)


def _left_to_the_runtime(function: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return function(_node("Identity", _size(tensor), tensor), *args, **kwargs)


def _size(tensor: Tensor, dim: int | None = None) -> Any:
    """Under the tracer, a tensor's own sizes are tensors, and each adds nodes."""
    shape = torch.Size(torch.ops.aten.size(tensor))
    return shape if dim is None else shape[dim]


def _expand(tensor: Tensor, *sizes: Any) -> Tensor:
    if (shape := _size(tensor.expand(*sizes))) == _size(tensor):
        return tensor
    return _node("Expand", shape, tensor, torch.tensor(shape))


def _narrow(tensor: Tensor, dim: int, start: int, length: int) -> Tensor:
    start %= (size := _size(tensor, dim))
    return tensor if length == size else torch.ops.aten.slice(tensor, dim, start, start + length)


def _unfold(tensor: Tensor, dim: int, size: int, step: int) -> Tensor:
    starts, dim = range(0, _size(tensor, dim) - size + 1, step), dim % tensor.ndim
    return torch.stack([_narrow(tensor, dim, start, size) for start in starts], dim).movedim(dim + 1, -1)


def _pad(tensor: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if value or mode == "circular":
        return F.pad(tensor, pad, mode, value)
    ends = np.pad(np.array(pad, np.int64), (0, 2 * tensor.ndim - len(pad))).reshape(-1, 2)[::-1].T
    shape = [length + int(added) for length, added in zip(_size(tensor), ends.sum(0), strict=True)]
    return _node("Pad", shape, tensor, torch.from_numpy(ends.flatten()), mode_s=mode.replace("replicate", "edge"))
