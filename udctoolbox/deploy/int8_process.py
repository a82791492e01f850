"""Runs onnxruntime's quantiser, in a process of its own because it configures logging and extends sys.path.

The argument is a folder with ``float.onnx``, ``nodes.json`` and input frames as .npy files. It gains ``int8.onnx``.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
from onnxruntime.quantization.calibrate import TensorsData

_PERCENTILES = (0.01, 99.99)  # hot pixels and the edges of lamps would otherwise leave few levels for the rest
_MOST_VALUES = 500_000  # of a tensor, that are looked at


def ranges(path: Path, nodes: list[Any], frames: Iterable[Path]) -> dict[str, Any]:
    """The lowest and highest value of each tensor that these nodes take or give.

    onnxruntime's own calibration would keep every tensor of a camera's inversion too, which takes gigabytes.
    """
    model = onnx.load(path)
    constant = {tensor.name for tensor in model.graph.initializer}
    names = sorted({name for node in nodes for name in (*node.input, *node.output) if name} - constant)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    found: dict[str, Any] = {}
    for frame in frames:
        for name, values in zip(names, session.run(names, {"degraded": np.load(frame)}), strict=True):
            if values.dtype == np.float32 and values.size:
                low, high = np.percentile(values.ravel()[:: values.size // _MOST_VALUES | 1], _PERCENTILES)
                before = found.get(name, (0, 0))
                found[name] = np.float32(min(low, before[0])), np.float32(max(high, before[1]))
    return {name: tuple(map(np.array, bounds)) for name, bounds in found.items()}


def main(folder: Path) -> None:
    model = onnx.shape_inference.infer_shapes(onnx.load(folder / "float.onnx"))
    chosen = json.loads((folder / "nodes.json").read_bytes())
    nodes = [node for node in model.graph.node if node.name in chosen]
    found = ranges(folder / "float.onnx", nodes, sorted(folder.glob("*.npy")))
    quantiser = QDQQuantizer(
        model,
        per_channel=True,
        reduce_range=True,  # processors without VNNI saturate on full 8-bit weights
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, found),
        nodes_to_quantize=chosen,
        nodes_to_exclude=[],
        op_types_to_quantize=sorted({node.op_type for node in nodes}),
        extra_options={},
    )
    quantiser.quantize_model()
    quantiser.model.save_model_to_file(str(folder / "int8.onnx"))  # this also sorts the nodes


if __name__ == "__main__":
    main(Path(sys.argv[1]))
