"""An ONNX or LiteRT file as a restorer, so that every command can run and score what will be deployed."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.component import ModelInfo
from udctoolbox.core.files import PathLike
from udctoolbox.core.modelfile import METADATA_KEY
from udctoolbox.errors import InputError, missing_extra
from udctoolbox.restorers.base import Restorer

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def require_export_extra() -> None:
    """Call this before importing onnxruntime. It sends telemetry unless a variable is set while it first loads."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("ONNX", "export")
    if "onnxruntime" not in sys.modules and NO_TELEMETRY not in os.environ:
        os.environ[NO_TELEMETRY] = "1"
        try:
            import_module("onnxruntime").disable_telemetry_events()
        finally:
            os.environ.pop(NO_TELEMETRY, None)


def require_litert_extra() -> None:
    if not find_spec("ai_edge_litert"):
        raise missing_extra("A .tflite file", "litert")


class ExportedRestorer(Restorer):
    """A graph from one float image to another, run whole on the CPU."""

    kind: str

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        if not Path(path).is_file():
            raise InputError(f"There is no model file {path}.")
        content = Path(path).read_bytes()
        self.path, self.checksum = path, hashlib.sha256(content).hexdigest()
        (channels, *size), metadata = self._open(content)
        self.channels = channels if isinstance(channels, int) else 3
        self.frame_size = (size[0], size[1]) if all(isinstance(side, int) for side in size) else None
        try:
            self.facts = json.loads(metadata or "{}")
            self.info = ModelInfo(**self.facts.get("info", {}))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The {METADATA_KEY} metadata in {path} is damaged: {error}") from error
        self.multiple, self.min_size = self.facts.get("multiple", 1), self.facts.get("min_size", 1)
        self.fixed_precision = self.facts.get("precision", "fp32")

    def _open(self, content: bytes) -> tuple[Sequence[Any], str | bytes | None]:
        """Start the runtime. Returns the input's channels, height and width, and our metadata."""
        raise NotImplementedError

    def run(self, frame: Tensor) -> Tensor:
        """The graph on one frame (1, C, H, W) that is on the CPU."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        return {"type": self.kind, "sha256": self.checksum}

    def forward(self, prepared: Tensor) -> Tensor:
        height, width = prepared.shape[2:]
        if self.frame_size not in (None, (height, width)):
            assert self.frame_size
            raise InputError(f"{self.path} takes {self.frame_size[1]}x{self.frame_size[0]} only, not {width}x{height}.")
        try:
            outputs = [self.run(frame) for frame in prepared.cpu().split(1)]
        except Exception as error:  # the runtimes' errors share no narrower base
            raise InputError(f"{self.path} cannot run on {width}x{height} pixels: {error}") from error
        if outputs[0].shape[1:] != prepared.shape[1:]:
            raise InputError(f"{self.path} changes the image's shape to {tuple(outputs[0].shape)}.")
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).to(prepared)

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        return self.forward


class OnnxRestorer(ExportedRestorer):
    """An ONNX file for images (1, C, H, W), run by onnxruntime."""

    kind = "ONNX"

    def _open(self, content: bytes) -> tuple[Sequence[Any], str | None]:
        require_export_extra()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # PyTorch needs the cores between frames
        try:
            self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{self.path} is not a whole ONNX model in one file: {error}") from error
        inputs = self.session.get_inputs()
        if [(len(entry.shape), entry.type) for entry in inputs] != [(4, "tensor(float)")]:
            raise InputError(f"{self.path} must take one float32 image of shape (1, channels, height, width).")
        return inputs[0].shape[1:], self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def run(self, frame: Tensor) -> Tensor:
        feed = {self.session.get_inputs()[0].name: frame.contiguous().numpy()}
        return torch.from_numpy(self.session.run(None, feed)[0])


class LiteRestorer(ExportedRestorer):
    """A LiteRT file for images (1, H, W, C), run by LiteRT's interpreter with XNNPACK."""

    kind = "LiteRT"

    def _open(self, content: bytes) -> tuple[Sequence[Any], bytes | None]:
        require_litert_extra()
        from ai_edge_litert.interpreter import Interpreter
        from ai_edge_litert.schema_py_generated import Model

        try:
            self.interpreter = Interpreter(model_content=content, num_threads=torch.get_num_threads())
            self.interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{self.path} is not a whole LiteRT model: {error}") from error
        inputs, self.lock = self.interpreter.get_input_details(), threading.Lock()
        if [(len(entry["shape"]), entry["dtype"]) for entry in inputs] != [(4, np.float32)]:
            raise InputError(f"{self.path} must take one float32 image of shape (1, height, width, channels).")
        self.ends = inputs[0]["index"], self.interpreter.get_output_details()[0]["index"]
        model, (_, height, width, channels) = Model.GetRootAs(content), inputs[0]["shape"].tolist()
        entries = map(model.Metadata, range(model.MetadataLength()))
        ours = [model.Buffers(entry.Buffer()) for entry in entries if entry.Name() == METADATA_KEY.encode()]
        return (channels, height, width), bytes(ours[0].DataAsNumpy()) if ours else None

    def run(self, frame: Tensor) -> Tensor:
        with self.lock:  # an interpreter has one set of tensors
            self.interpreter.set_tensor(self.ends[0], frame.permute(0, 2, 3, 1).contiguous().numpy())
            self.interpreter.invoke()
            return torch.from_numpy(self.interpreter.get_tensor(self.ends[1])).permute(0, 3, 1, 2)


RUNTIMES: dict[str, type[ExportedRestorer]] = {".onnx": OnnxRestorer, ".tflite": LiteRestorer}
"""By the file's suffix."""
