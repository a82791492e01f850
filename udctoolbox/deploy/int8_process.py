"""Runs onnxruntime's quantiser, in a process of its own because it prints, configures logging and extends sys.path.

The argument is a folder with ``float.onnx``, ``nodes.json`` and input frames as .npy files. It gains ``int8.onnx``.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


class _Feeds(list[dict[str, Any]]):
    """Inputs in the form in which onnxruntime's calibration reads them."""

    def set_range(self, start_index: int, end_index: int) -> None:
        self.pending = iter(self[start_index:end_index])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.pending, None)


if __name__ == "__main__":
    from onnxruntime import quantization

    folder = Path(sys.argv[1])
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "int8.onnx",
        _Feeds({"degraded": np.load(path)} for path in sorted(folder.glob("*.npy"))),
        op_types_to_quantize=["Conv", "ConvTranspose", "Relu", "Add", "MaxPool", "Concat"],
        nodes_to_quantize=json.loads((folder / "nodes.json").read_bytes()),
        # A few hot pixels would otherwise set the ranges. One frame at a time keeps the memory bounded.
        calibrate_method=quantization.CalibrationMethod.Percentile,
        extra_options={"CalibPercentile": 99.999, "CalibStridedMinMax": 1},
        per_channel=True,
        reduce_range=True,  # processors without VNNI saturate on full 8-bit weights
        activation_type=quantization.QuantType.QUInt8,
    )
