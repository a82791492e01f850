"""Turning a restorer into an ONNX graph."""

import threading
import warnings
from io import BytesIO
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.deploy.fixed_size import FixedSize
from udctoolbox.errors import InputError
from udctoolbox.layers.grids import Size
from udctoolbox.restorers.base import Restorer

_NAMES: dict[str, Any] = dict(input_names=["degraded"], output_names=["restored"])
_OPSET = 18
_MOST_FOLDED = 1 << 18  # values of a constant that is computed for the file; the runtime computes larger ones
_MOST_OPTIMISED = 1500  # nodes. A larger graph is not for phones, and onnxruntime simplifies it faster
_tracing = threading.Lock()  # torch's exporters keep their state in globals


class Whole(nn.Module):
    """Both of a restorer's steps, and the clipping, for frames that need the same padding as one of ``size``."""

    def __init__(self, restorer: Restorer, size: Size | None) -> None:
        super().__init__()
        self.restorer, multiple = restorer, restorer.multiple
        self.bottom, self.right = (
            (n := max(side, restorer.min_size)) + -n % multiple - side for side in size or (0, 0)
        )
        self.padded = bool(size and (self.bottom or self.right))
        self.mode = "reflect" if size and self.bottom < size[0] and self.right < size[1] else "replicate"
        self.eval()

    def forward(self, degraded: Tensor) -> Tensor:
        restorer = self.restorer
        if restorer.frame_size:
            restored = restorer.restore(degraded)
        elif self.padded:
            restored = restorer(F.pad(restorer.prepare(degraded), (0, self.right, 0, self.bottom), self.mode))
            restored = restored[..., : -self.bottom or None, : -self.right or None]
        else:
            restored = restorer(restorer.prepare(degraded))
        return restored.clamp(*map(float, restorer.info.input_range))


def trace_quickly(whole: Whole, example: Tensor) -> Any | None:
    """A graph for any size, by TorchScript's exporter, which takes a tenth of the time of the newer one.

    There is none if that exporter lacks an operator, or if the model branches on a size or a value.
    """
    sides = {name: {2: "rows", 3: "columns"} for name in ("degraded", "restored")}
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", torch.jit.TracerWarning)
        return _by_torchscript(whole, example, dynamic_axes=sides)


def trace_fixed(whole: Whole, example: Tensor) -> Any | None:
    """The same for the example's size alone. It also takes a camera's inversion."""
    with warnings.catch_warnings(action="ignore"):
        graph = _by_torchscript(_Fixed(whole), example)
    if graph is None:
        return None
    _share_constants(graph.graph)
    return fix_size(graph, example.shape) if len(graph.graph.node) < _MOST_OPTIMISED else graph


def _share_constants(graph: Any) -> None:
    """Replace the Constant nodes, which the exporter repeats for each use, by one initializer for each value."""
    first: dict[bytes, str] = {}
    renamed, nodes = {}, []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            name, value = node.output[0], node.attribute[0].t
            renamed[name] = first.setdefault(value.SerializeToString(), name)
            if renamed[name] == name:
                value.name = name
                graph.initializer.append(value)
        else:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


class _Fixed(nn.Sequential):
    def forward(self, degraded: Tensor) -> Tensor:
        with FixedSize():
            return super().forward(degraded)


def _by_torchscript(module: nn.Module, example: Tensor, **options: Any) -> Any | None:
    import onnx

    file: Any = BytesIO()
    try:
        with _tracing:
            torch.onnx.export(module.eval(), (example,), file, dynamo=False, opset_version=_OPSET, **_NAMES, **options)
    except Exception:  # whatever it is, `trace` either succeeds or reports it
        return None
    return onnx.load_from_string(file.getvalue())


def trace(whole: Whole, example: Tensor, least: int | None = None) -> Any:
    """A graph for the example's size or, given the ``least`` side, for any that the restorer takes."""
    from onnxscript.optimizer import optimize

    shapes, multiple = None, whole.restorer.multiple
    if least:
        sides = {2 + n: torch.export.Dim(name, min=-(-least // multiple)) for n, name in enumerate(("rows", "columns"))}
        shapes = ({axis: side if multiple == 1 else multiple * side for axis, side in sides.items()},)
    if whole.restorer.frame_size:
        whole(example + whole.restorer.info.input_range[1])  # this builds a camera's constants, also those for lamps
    try:
        with _tracing:
            program = torch.onnx.export(
                whole, (example,), dynamic_shapes=shapes, verbose=False, optimize=False, **_NAMES
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:200]
        remedy = " Try a fixed --size HEIGHT WIDTH." if least else ""
        raise InputError(f"{type(whole.restorer).__name__} cannot be exported: {cause}{remedy}") from error
    assert program
    optimize(program.model, input_size_limit=_MOST_FOLDED, output_size_limit=_MOST_FOLDED)
    return _for_accelerators(program.model_proto)


def _for_accelerators(model: Any) -> Any:
    """The same graph in the terms that most accelerators, and onnxruntime's checker for them, accept.

    A minimum or maximum against a number becomes a Clip. An omitted input, which the checker takes for one of unknown
    shape, becomes a constant that means the same.
    """
    import onnx

    graph = model.graph
    numbers = {tensor.name for tensor in graph.initializer if not tensor.dims and tensor.data_type == tensor.FLOAT}
    neutral = {"Clip": np.array(np.finfo(np.float32).min), "Resize": np.zeros(0, np.float32)}
    filled = set()
    for node in graph.node:
        if node.op_type in ("Min", "Max") and len(node.input) == 2 and node.input[1] in numbers:
            if node.op_type == "Min":
                node.input.insert(1, "")
            node.op_type = "Clip"
        if "" in node.input and (node.op_type == "Resize" or (node.op_type == "Clip" and node.input[-1] in numbers)):
            node.input[:] = [name or f"omitted_{node.op_type}" for name in node.input]
            filled.add(node.op_type)
    graph.initializer.extend(onnx.numpy_helper.from_array(neutral[kind], f"omitted_{kind}") for kind in sorted(filled))
    return model


def fix_size(graph: Any, shape: tuple[int, ...]) -> Any:
    """A graph for any size as one for this shape alone, with the arithmetic on sizes done."""
    from onnxscript.optimizer import optimize

    for end in (graph.graph.input[0], graph.graph.output[0]):
        for dimension, length in zip(end.type.tensor_type.shape.dim, shape, strict=True):
            dimension.dim_value = length
    del graph.graph.value_info[:]
    return _for_accelerators(optimize(graph, input_size_limit=_MOST_FOLDED, output_size_limit=_MOST_FOLDED))
