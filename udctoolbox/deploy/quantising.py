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
from torch import Tensor

from udctoolbox.data.pairs import Pair
from udctoolbox.errors import InputError
from udctoolbox.inference.exported import NO_TELEMETRY, ExportedRestorer
from udctoolbox.inference.images import restore_frames
from udctoolbox.io.images import as_saved, to_tensor
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.reports.pictures import centre

_MOST_PAIRS = 4  # for the ranges, and again for the scores
_RANGE_SIDE = 512
_MOST_RUNS, _TIMED_SECONDS = 4, 1.0  # a quick model runs several times, because its first run is slow
_COLOURS = 4  # a convolution with no more channels than this mixes colours, and is no layer of a network
_DETAIL = 16  # a last layer with this many outputs, from features, gives blocks of detail, which 8 bits can hold
_BETWEEN = ("Relu", "Add", "Mul", "MaxPool", "Concat", "Resize")


@dataclass(frozen=True)
class Quantised:
    """The float and the int8 graph on the same pairs, under the file's runtime on this CPU."""

    pairs: int
    float_psnr: float
    int8_psnr: float
    float_ms: float
    int8_ms: float


def share_out(pairs: Sequence[Pair]) -> tuple[Sequence[Pair], Sequence[Pair]]:
    """The first pairs, for the ranges, and the last, for the scores. Only a single pair serves for both."""
    scored = min(_MOST_PAIRS, max(1, len(pairs) // 2))
    return pairs[:-scored][:_MOST_PAIRS] or pairs, pairs[-scored:]


def quantise(graph: Any, exported: ExportedRestorer, pairs: Sequence[Pair], frames: Sequence[Tensor]) -> Any:
    """The graph with its network in int8, with ranges that hold the pairs' degraded halves and these ``frames``.

    The inversion and the layers that carry the image itself, which 8 bits would spoil, stay in float.
    """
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
        for index, image in enumerate([*map(feed, pairs), *(frame.numpy() for frame in frames)]):
            np.save(Path(folder, f"{index}.npy"), image)
        command = [sys.executable, "-P", str(Path(__file__).with_name("int8_process.py")), folder]
        done = subprocess.run(command, capture_output=True, env={NO_TELEMETRY: "1", **os.environ})
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"onnxruntime's quantiser stopped with status {done.returncode}: {reason}")
        return onnx.load(Path(folder, "int8.onnx"))


def _inner_nodes(graph: Any) -> list[str]:
    """The network's convolutions, less those that take or give the image itself, and the cheap nodes between them."""
    nodes, shapes = list(graph.node), {tensor.name: tensor.dims for tensor in graph.initializer}
    layers = {
        node.name: shapes[node.input[1]][0]
        for node in nodes
        if node.op_type in ("Conv", "ConvTranspose") and max(shapes.get(node.input[1], [0])[:2]) > _COLOURS
    }
    varying, after, features, before = {graph.input[0].name}, set[str](), set[str](), set[str]()
    for node in nodes:
        if inputs := varying.intersection(node.input):
            varying.update(node.output)
        if node.name in layers or inputs & after:
            after.update(node.output)
        if node.name in layers or (node.op_type in _BETWEEN and inputs and inputs <= features):
            features.update(node.output)
    for node in reversed(nodes):
        if node.name in layers or before.intersection(node.output):
            before.update(node.input)
    inner = (node for node in nodes if node.output[0] in features and after.intersection(node.input))
    last = {node.name for node in nodes if layers.get(node.name, 0) >= _DETAIL and shapes[node.input[1]][1] > _COLOURS}
    return [node.name for node in inner if node.output[0] in before or node.name in last]


def compare(exact: ExportedRestorer, quantised: ExportedRestorer, pairs: Sequence[Pair]) -> Quantised:
    """Score and time both on the pairs."""
    scores: list[list[float]] = [[], []]
    times: list[list[float]] = [[], []]
    for pair in pairs:
        degraded, clean = pair.pixels()
        frame = to_tensor(degraded)[None]
        for model, psnr, seconds in zip((exact, quantised), scores, times, strict=True):
            for _ in range(_MOST_RUNS):
                started = time.perf_counter()
                restored = restore_frames(model, frame)
                seconds.append(time.perf_counter() - started)
                if sum(seconds) > _TIMED_SECONDS:
                    break
            psnr.append(PSNR()(as_saved(restored, clean.dtype), to_tensor(clean)[None]).item())
    return Quantised(len(scores[0]), fmean(scores[0]), fmean(scores[1]), 1e3 * min(times[0]), 1e3 * min(times[1]))
