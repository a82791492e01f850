"""An ONNX file as a restorer, so that every command can run and score what will be deployed."""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from udctoolbox.core.component import ModelInfo
from udctoolbox.core.files import PathLike
from udctoolbox.core.modelfile import METADATA_KEY
from udctoolbox.errors import InputError
from udctoolbox.restorers.base import Restorer

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def require_export_extra() -> None:
    """Call this before importing onnxruntime. It sends telemetry unless a variable is set while it first loads."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('ONNX needs the export extra. In the clone, run: pip install ".[export]"')
    if "onnxruntime" not in sys.modules and NO_TELEMETRY not in os.environ:
        os.environ[NO_TELEMETRY] = "1"
        try:
            import_module("onnxruntime").disable_telemetry_events()
        finally:
            os.environ.pop(NO_TELEMETRY, None)


class OnnxRestorer(Restorer):
    """A graph from one float image (1, C, H, W) to another, run whole by onnxruntime on the CPU."""

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        require_export_extra()
        import onnxruntime

        if not Path(path).is_file():
            raise InputError(f"There is no model file {path}.")
        options, content = onnxruntime.SessionOptions(), Path(path).read_bytes()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"{path} is not a whole ONNX model in one file: {error}") from error
        inputs = self.session.get_inputs()
        if [(len(entry.shape), entry.type) for entry in inputs] != [(4, "tensor(float)")]:
            raise InputError(f"{path} must take one float32 image of shape (1, channels, height, width).")
        self.path, self.checksum = path, hashlib.sha256(content).hexdigest()
        _, channels, *size = inputs[0].shape
        self.channels = channels if isinstance(channels, int) else 3
        self.frame_size = (size[0], size[1]) if all(isinstance(side, int) for side in size) else None
        try:
            self.facts = json.loads(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
            self.info = ModelInfo(**self.facts.get("info", {}))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The {METADATA_KEY} metadata in {path} is damaged: {error}") from error
        self.multiple, self.min_size = self.facts.get("multiple", 1), self.facts.get("min_size", 1)
        self.fixed_precision = self.facts.get("precision", "fp32")

    def config(self) -> dict[str, Any]:
        return {"type": "ONNX", "sha256": self.checksum}

    def forward(self, prepared: Tensor) -> Tensor:
        height, width = prepared.shape[2:]
        if self.frame_size not in (None, (height, width)):
            assert self.frame_size
            raise InputError(f"{self.path} takes {self.frame_size[1]}x{self.frame_size[0]} only, not {width}x{height}.")
        name = self.session.get_inputs()[0].name
        try:
            outputs = [
                self.session.run(None, {name: frame.cpu().contiguous().numpy()})[0] for frame in prepared.split(1)
            ]
        except Exception as error:
            raise InputError(f"{self.path} cannot run on {width}x{height} pixels: {error}") from error
        if outputs[0].shape[1:] != prepared.shape[1:]:
            raise InputError(f"{self.path} changes the image's shape to {outputs[0].shape}.")
        return torch.cat([torch.from_numpy(output) for output in outputs]).to(prepared)

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        return self.forward
