"""Translating an ONNX graph of fixed size, in float or with QuantizeLinear nodes, into a LiteRT file.

It covers the operators of the restorers for phones. The published converters need TensorFlow or JAX.

ONNX's images are channels-first and LiteRT's channels-last. So each value records the order in which its axes are
stored, and is transposed only when an operator needs another.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from udctoolbox.deploy.flatbuffer import Scale, Writer
from udctoolbox.errors import InputError

Order = tuple[int, ...]
_CHANNELS_LAST = (0, 2, 3, 1)
_SAME, _VALID = 0, 1
_ELEMENTWISE = dict(Add="ADD", Sub="SUB", Mul="MUL", Div="DIV", Pow="POW", Max="MAXIMUM", Min="MINIMUM")
_ELEMENTWISE |= dict(Relu="RELU", Sqrt="SQRT", Neg="NEG")
_IN_INTEGERS = dict(Conv=2, Add=2, Mul=2, Relu=1, Resize=1, MaxPool=1)  # with how many of the inputs must be int8


@dataclass(frozen=True, eq=False)
class _Value:
    """A tensor of the ONNX graph: a constant's ``data``, or a tensor of the file whose axes lie in ``order``."""

    shape: tuple[int, ...]
    scale: Scale | None = None
    data: Any = None
    index: int = -1
    order: Order = ()


def translate(model: Any, metadata: Mapping[str, str]) -> bytes:
    """The LiteRT file for a graph with one input and one output, which become channels-last."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    known = {*_ELEMENTWISE, *(name for name in vars(_Translator) if name[0].isupper())}
    if missing := sorted({node.op_type for node in graph.node} - known):
        raise _refusal(", ".join(missing))
    translator, (source,), (target,) = _Translator(graph), graph.input, graph.output
    start = translator.values[source.name] = translator.new(translator.shapes[source.name], _CHANNELS_LAST)
    for node in graph.node:
        translator.add(node)
    end = translator.stored(translator.as_float(translator.values[target.name]), _CHANNELS_LAST)
    return translator.file.finish({source.name: start.index, target.name: end}, metadata)


def _refusal(what: str) -> InputError:
    return InputError(
        f"This model uses {what}, which a .tflite export does not cover. Export it as .onnx, or distil it with the "
        "config distill_phone_guided or distill_phone."
    )


class _Translator:
    """A method for each of ONNX's operators, under its name, takes the node's inputs and attributes."""

    def __init__(self, graph: Any) -> None:
        self.file, self.users = Writer(), defaultdict(list)
        self.values = {t.name: _Value(tuple(t.dims), data=onnx.numpy_helper.to_array(t)) for t in graph.initializer}
        described = (*graph.input, *graph.value_info, *graph.output)
        self.shapes = {v.name: tuple(d.dim_value for d in v.type.tensor_type.shape.dim) for v in described}
        self.copies: dict[tuple[_Value, Any], Any] = {}
        for node in graph.node:
            for name in node.input:
                self.users[name].append(node)

    def add(self, node: Any) -> None:
        self.node, self.scale = node, None
        inputs: list[Any] = [self.values.get(name) for name in node.input]
        users = self.users[node.output[0]]
        quantised = node.op_type in _IN_INTEGERS and all(value.scale for value in inputs[: _IN_INTEGERS[node.op_type]])
        if quantised and [user.op_type for user in users] == ["QuantizeLinear"]:
            self.scale = _scale(*(self.values[name] for name in users[0].input[1:]))
        elif node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            inputs = [value and self.as_float(value) for value in inputs]
        if node.op_type in _ELEMENTWISE:
            result = self.elementwise(_ELEMENTWISE[node.op_type], *inputs)
        else:
            attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            result = getattr(self, node.op_type)(*inputs, **attributes)
        self.values |= zip(node.output, result if isinstance(result, list) else [result], strict=True)

    def new(self, shape: Sequence[int], order: Order, scale: Scale | None = None) -> _Value:
        return _Value(tuple(shape), scale, None, self.file.tensor([shape[axis] for axis in order], scale), order)

    def emit(self, name: str, inputs: Sequence[int], order: Order, options: str = "", **fields: Any) -> _Value:
        """An operator that gives the node's output."""
        result = self.new(self.shapes[self.node.output[0]], order, self.scale)
        self.file.operator(name, inputs, result.index, options, **fields)
        return result

    def stored(self, value: _Value, order: Order) -> int:
        """A tensor that holds the value with its axes in this order."""
        if value.order == order and value.data is None:
            return value.index
        if (value, order) not in self.copies:
            if value.data is not None:
                data = value.data.reshape((1,) * (len(order) - len(value.shape)) + value.shape).transpose(order)
                index = self.file.constant(data, value.scale)
            else:
                index, axes = self.new(value.shape, order, value.scale).index, list(map(value.order.index, order))
                self.file.operator("TRANSPOSE", [value.index, self.file.integers(axes)], index, "Transpose")
            self.copies[value, order] = index
        return self.copies[value, order]

    def as_float(self, value: _Value) -> _Value:
        if not value.scale:
            return value
        if value.data is not None:
            steps = np.array(value.scale.steps, np.float32).reshape(-1, *[1] * (len(value.shape) - 1))
            return _Value(value.shape, data=steps * (value.data.astype(np.float32) - value.scale.zero))
        if (value, float) not in self.copies:
            self.copies[value, float] = self.new(value.shape, value.order)
            self.file.operator("DEQUANTIZE", [value.index], self.copies[value, float].index)
        return self.copies[value, float]

    def elementwise(self, name: str, *inputs: _Value) -> _Value:
        order = _order_of(inputs)
        options = name.title() if name in ("ADD", "SUB", "MUL", "DIV") else ""
        return self.emit(name, [self.stored(value, order) for value in inputs], order, options)

    def window(
        self, image: _Value, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int]
    ) -> dict[str, int]:
        """The fields that say how a convolution or a pooling moves over an image."""
        spare = [max(0, k - (n % s or s)) for n, k, s in zip(image.shape[2:], kernel, strides, strict=True)]
        if any(pads) and list(pads) != [*(n // 2 for n in spare), *(n - n // 2 for n in spare)]:
            raise _refusal(f"{self.node.op_type} with the padding {pads}")
        return dict(padding=_SAME if any(pads) else _VALID, strideH=strides[0], strideW=strides[1])

    def pool(self, name: str, image: _Value, kernel_shape: Order, strides: Order, pads: Order = (), **_: Any) -> _Value:
        fields = self.window(image, kernel_shape, strides, pads)
        fields |= dict(filterHeight=kernel_shape[0], filterWidth=kernel_shape[1])
        return self.emit(name, [self.stored(image, _CHANNELS_LAST)], _CHANNELS_LAST, "Pool2D", **fields)

    def cut(self, value: _Value, spans: Mapping[int, slice]) -> _Value:
        ranges = [range(length)[spans.get(axis, slice(None))] for axis, length in enumerate(value.shape)]
        result = self.new([len(span) for span in ranges], order := _order_of([value]))
        bounds = zip(*((ranges[axis].start, ranges[axis].stop, ranges[axis].step) for axis in order), strict=True)
        to_start = sum(1 << place for place, axis in enumerate(order) if ranges[axis].stop < 0)
        inputs = [self.stored(value, order), *map(self.file.integers, bounds)]
        self.file.operator("STRIDED_SLICE", inputs, result.index, "StridedSlice", endMask=to_start)
        return result

    def AveragePool(self, image: _Value, **attributes: Any) -> _Value:
        return self.pool("AVERAGE_POOL_2D", image, **attributes)

    def Clip(self, value: _Value, low: _Value | None = None, high: _Value | None = None) -> _Value:
        value = self.elementwise("MAXIMUM", value, low) if low else value
        return self.elementwise("MINIMUM", value, high) if high else value

    def Concat(self, *parts: _Value, axis: int) -> _Value:
        order = _order_of(parts)
        inputs = [self.stored(part, order) for part in parts]
        return self.emit("CONCATENATION", inputs, order, "Concatenation", axis=order.index(axis % len(order)))

    def Conv(self, image: _Value, weight: _Value, bias: _Value | None = None, **attributes: Any) -> _Value:
        if attributes.get("group", 1) != 1 or max(attributes.get("dilations", [1])) != 1:
            raise _refusal("grouped or dilated convolutions")
        fields = self.window(image, weight.shape[2:], attributes.get("strides", (1, 1)), attributes.get("pads", ()))
        if bias is None:
            scale = image.scale and weight.scale and Scale(tuple(image.scale.steps[0] * s for s in weight.scale.steps))
            bias = _Value(weight.shape[:1], scale, np.zeros(weight.shape[0], np.int32 if scale else np.float32))
        inputs = [self.stored(image, _CHANNELS_LAST), self.stored(weight, _CHANNELS_LAST), self.stored(bias, (0,))]
        return self.emit("CONV_2D", inputs, _CHANNELS_LAST, "Conv2D", **fields)

    def DepthToSpace(self, image: _Value, blocksize: int, mode: bytes = b"DCR") -> _Value:
        index = self.stored(image, _CHANNELS_LAST)
        if mode == b"CRD":
            channels = np.arange(image.shape[1]).reshape(-1, blocksize**2).T.flatten()
            inputs, index = [index, self.file.integers(channels)], self.new(image.shape, _CHANNELS_LAST).index
            self.file.operator("GATHER", inputs, index, "Gather", axis=3)
        return self.emit("DEPTH_TO_SPACE", [index], _CHANNELS_LAST, "DepthToSpace", blockSize=blocksize)

    def DequantizeLinear(self, value: _Value, steps: _Value, zero: _Value | None = None, **_: Any) -> _Value:
        if value.data is None:
            return value
        signed = (value.data.astype(np.int16) - 128).astype(np.int8) if value.data.dtype == np.uint8 else value.data
        return _Value(value.shape, _scale(steps, zero), signed)

    def MatMul(self, rows: _Value, matrix: _Value) -> _Value:
        if matrix.data is None or len(matrix.shape) != 2:
            raise _refusal("products of two images")
        order = tuple(range(len(rows.shape)))
        inputs = [self.stored(rows, order), self.stored(matrix, (1, 0)), -1]
        return self.emit("FULLY_CONNECTED", inputs, order, "FullyConnected", keepNumDims=True)

    def MaxPool(self, image: _Value, **attributes: Any) -> _Value:
        return self.pool("MAX_POOL_2D", image, **attributes)

    def Pad(self, value: _Value, pads: _Value, *_: Any, mode: bytes = b"constant") -> _Value:
        if mode != b"reflect":
            raise _refusal(f"{mode.decode()} padding")
        order = _order_of([value])
        inputs = [self.stored(value, order), self.file.integers(pads.data.reshape(2, -1).T[list(order)])]
        return self.emit("MIRROR_PAD", inputs, order, "MirrorPad")

    def QuantizeLinear(self, value: _Value, steps: _Value, zero: _Value, **_: Any) -> _Value:
        if value.scale == (scale := _scale(steps, zero)):
            return value
        self.scale, order = scale, _order_of([value])
        return self.emit("QUANTIZE", [self.stored(value, order)], order)

    def Reshape(self, value: _Value, _: _Value, **__: Any) -> _Value:
        shape = self.shapes[self.node.output[0]]
        inputs = [self.stored(value, tuple(range(len(value.shape)))), self.file.integers(shape)]
        return self.emit("RESHAPE", inputs, tuple(range(len(shape))))

    def Resize(self, image: _Value, *_: Any, mode: bytes = b"nearest", **__: Any) -> _Value:
        inputs = [self.stored(image, _CHANNELS_LAST), self.file.integers(self.shapes[self.node.output[0]][2:])]
        if mode == b"nearest":
            return self.emit("RESIZE_NEAREST_NEIGHBOR", inputs, _CHANNELS_LAST, "ResizeNearestNeighbor")
        return self.emit("RESIZE_BILINEAR", inputs, _CHANNELS_LAST, "ResizeBilinear", halfPixelCenters=True)

    def Slice(self, value: _Value, starts: _Value, ends: _Value, axes: _Value, steps: _Value | None = None) -> _Value:
        strides = steps.data if steps else np.ones_like(axes.data)
        spans = zip(axes.data, starts.data, ends.data, strides, strict=True)
        return self.cut(value, {axis % len(value.shape): slice(*span) for axis, *span in spans})

    def SpaceToDepth(self, image: _Value, blocksize: int) -> _Value:
        inputs = [self.stored(image, _CHANNELS_LAST)]
        return self.emit("SPACE_TO_DEPTH", inputs, _CHANNELS_LAST, "SpaceToDepth", blockSize=blocksize)

    def Split(self, value: _Value, *_: Any, axis: int = 0, **__: Any) -> list[_Value]:
        ends = np.cumsum([0, *(self.shapes[name][axis] for name in self.node.output)])
        return [self.cut(value, {axis % len(value.shape): slice(*ends[n : n + 2])}) for n in range(len(ends) - 1)]

    def Transpose(self, value: _Value, perm: Sequence[int]) -> _Value:
        shape = tuple(value.shape[axis] for axis in perm)
        if value.data is not None:
            return _Value(shape, data=value.data.transpose(perm))
        return replace(value, shape=shape, order=tuple(map(list(perm).index, value.order)))


def _order_of(values: Sequence[_Value]) -> Order:
    """That of the largest value that is computed, so that only small ones are transposed."""
    computed = [value for value in values if value.data is None]
    return max(computed, key=lambda value: np.prod(value.shape)).order if computed else _CHANNELS_LAST


def _scale(steps: _Value, zero: _Value | None) -> Scale:
    """ONNX's activations are unsigned, and LiteRT's signed."""
    offset = 0 if zero is None else int(zero.data.flat[0]) - 128 * (zero.data.dtype == np.uint8)
    return Scale(tuple(steps.data.flatten().tolist()), offset)
