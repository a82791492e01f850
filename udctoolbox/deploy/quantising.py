"""Turning an exported network to 8-bit integers, and measuring what that costs and gains."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from udctoolbox.data.pairs import Pair
from udctoolbox.errors import InputError
from udctoolbox.inference.images import restore_frames
from udctoolbox.inference.onnx_model import NO_TELEMETRY, OnnxRestorer
from udctoolbox.io.images import as_saved, to_tensor
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.reports.page import centre

RANGE_PAIRS = SCORED_PAIRS = 4
_RANGE_SIDE = 512


@dataclass(frozen=True)
class Quantised:
    """The float and the int8 graph on the same pairs, under onnxruntime on this CPU."""

    pairs: int
    float_psnr: float
    int8_psnr: float
    float_ms: float
    int8_ms: float


def quantise(graph: Any, exported: OnnxRestorer, pairs: Sequence[Pair]) -> Any:
    """The graph with its network in int8. The inversion and the first and last convolution carry the image itself,
    which 8 bits would spoil, so they stay in float."""
    import onnx

    if not (nodes := _inner_nodes(graph.graph)):
        raise InputError("This model has no network to quantise. Drop --int8.")

    def feed(pair: Pair) -> np.ndarray:
        frame = pair.tensors()[0][None]
        if exported.frame_size is None:
            frame = pad_to_multiple(centre(frame, _RANGE_SIDE), exported.multiple, exported.min_size)
        if frame.shape[1:] != (exported.channels, *(exported.frame_size or frame.shape[2:])):
            raise InputError(f"Pair {pair.name} does not have the size and channels that the model takes.")
        return frame.contiguous().numpy()

    with TemporaryDirectory() as folder:
        onnx.save(graph, Path(folder, "float.onnx"))
        Path(folder, "nodes.json").write_text(json.dumps(nodes))
        for index, pair in enumerate(pairs[:RANGE_PAIRS]):
            np.save(Path(folder, f"{index}.npy"), feed(pair))
        command = [sys.executable, "-P", str(Path(__file__).with_name("int8_process.py")), folder]
        done = subprocess.run(command, capture_output=True, env={NO_TELEMETRY: "1", **os.environ})
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"onnxruntime's quantiser stopped with status {done.returncode}: {reason}")
        return onnx.load(Path(folder, "int8.onnx"))


def _inner_nodes(graph: Any) -> list[str]:
    """The nodes after the first convolution with trained weights, on a path to the last."""
    weights = {tensor.name for tensor in graph.initializer if tensor.name.endswith(".weight")}
    nodes = list(graph.node)
    convolutions = [node for node in nodes if node.op_type == "Conv" and node.input[1] in weights]
    if len(convolutions) < 3:
        return []
    after, before = set(convolutions[0].output), set(convolutions[-1].input)
    for node in nodes:
        if after.intersection(node.input):
            after.update(node.output)
    for node in reversed(nodes):
        if before.intersection(node.output):
            before.update(node.input)
    return [node.name for node in nodes if after.intersection(node.input) and before.intersection(node.output)]


def compare(exact: OnnxRestorer, quantised: OnnxRestorer, pairs: Sequence[Pair]) -> Quantised:
    """Score both on the last few pairs: where there are enough, not those that gave the ranges."""
    scores: list[list[float]] = [[], []]
    times: list[list[float]] = [[], []]
    for pair in pairs[-SCORED_PAIRS:]:
        degraded, clean = pair.pixels()
        for model, psnr, seconds in zip((exact, quantised), scores, times, strict=True):
            started = time.perf_counter()
            restored = restore_frames(model, to_tensor(degraded)[None])
            seconds.append(time.perf_counter() - started)
            psnr.append(PSNR()(as_saved(restored, clean.dtype), to_tensor(clean)[None]).item())
    return Quantised(len(scores[0]), fmean(scores[0]), fmean(scores[1]), 1e3 * min(times[0]), 1e3 * min(times[1]))
