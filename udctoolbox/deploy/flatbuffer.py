"""Writing a LiteRT file: its tensors and operators, by the schema that comes with the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_TYPES = {"float32": schema.TensorType.FLOAT32, "int32": schema.TensorType.INT32, "int8": schema.TensorType.INT8}
_ALIGNMENT = 16  # of constants, which the runtime reads where they lie in the file
_LAST_BYTE_CODE = 127  # old runtimes read an operator's code from a signed byte


@dataclass(frozen=True)
class Scale:
    """An integer ``q`` stands for ``steps * (q - zero)``. Several steps are one for each index along ``axis``."""

    steps: tuple[float, ...]
    zero: int = 0
    axis: int = 0


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, 0 if self.data is None else len(self.data))
        return super().Pack(builder)


class Writer:
    """One subgraph, whose tensors are known by their indices."""

    def __init__(self) -> None:
        self.graph: Any = schema.SubGraphT(tensors=[], operators=[])
        self.buffers = [schema.BufferT()]
        self.codes: list[int] = []

    def tensor(self, shape: Sequence[int], scale: Scale | None = None, dtype: str | None = None) -> int:
        """A tensor that is computed: int8 if it has a scale, and otherwise float32."""
        kind = _TYPES[dtype or ("int8" if scale else "float32")]
        tensor = schema.TensorT(shape=list(shape), type=kind, name=str(len(self.graph.tensors)), hasRank=True)
        if scale:
            tensor.quantization = schema.QuantizationParametersT(
                scale=list(scale.steps), zeroPoint=[scale.zero] * len(scale.steps), quantizedDimension=scale.axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values: np.ndarray, scale: Scale | None = None) -> int:
        index = self.tensor(values.shape, scale, values.dtype.name)
        self.graph.tensors[index].buffer = self._buffer(values.tobytes())
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def operator(self, name: str, inputs: Sequence[int], output: int, options: str = "", **fields: Any) -> None:
        """Add a built-in operator. ``options`` names the table of its ``fields``, as in ``Conv2D``."""
        if (code := getattr(schema.BuiltinOperator, name)) not in self.codes:
            self.codes.append(code)
        operator = schema.OperatorT(opcodeIndex=self.codes.index(code), inputs=list(inputs), outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)

    def finish(self, ends: Mapping[str, int], metadata: Mapping[str, str]) -> bytes:
        """The file. ``ends`` names its input and then its output."""
        for name, index in ends.items():
            self.graph.tensors[index].name = name
        self.graph.inputs, self.graph.outputs = ([index] for index in ends.values())
        inputs, outputs = ([schema.TensorMapT(name, index)] for name, index in ends.items())
        model = schema.ModelT(version=3, subgraphs=[self.graph], buffers=self.buffers)
        model.operatorCodes = [
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, _LAST_BYTE_CODE), builtinCode=code)
            for code in self.codes
        ]
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]
        model.metadata = [schema.MetadataT(name, self._buffer(text.encode())) for name, text in metadata.items()]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _buffer(self, content: bytes) -> int:
        self.buffers.append(_AlignedBuffer(np.frombuffer(content, np.uint8)))
        return len(self.buffers) - 1
