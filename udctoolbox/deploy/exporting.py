"""``udctool export``: a restorer as one ONNX file, checked against PyTorch."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.camera.model import camera_in
from udctoolbox.core.component import stored_info
from udctoolbox.core.devices import twin
from udctoolbox.core.files import PathLike, atomic_path, check_output
from udctoolbox.core.host import keeping_environment
from udctoolbox.core.modelfile import METADATA_KEY
from udctoolbox.core.seeding import seeded
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.deploy.quantising import Quantised, compare, quantise
from udctoolbox.errors import InputError
from udctoolbox.inference.cost import count_macs, count_parameters
from udctoolbox.inference.onnx_model import OnnxRestorer, require_export_extra
from udctoolbox.io.colour import convert
from udctoolbox.restorers.base import Restorer
from udctoolbox.zoo.loading import ModelLike, load_as

TOLERANCE = 1e-4
_tracing = threading.Lock()  # torch's exporter keeps its state in globals


@dataclass(frozen=True)
class Export:
    """What ``export`` wrote and measured."""

    path: Path
    size: tuple[int, int] | None
    """The one size that the file takes, or ``None`` for any whose sides are multiples of ``multiple``."""
    multiple: int
    error: float
    """The float graph's largest difference from PyTorch, on an image that it was not traced with."""
    int8: Quantised | None = None


class _Whole(nn.Module):
    def __init__(self, restorer: Restorer, padded: bool) -> None:
        super().__init__()
        self.restorer, self.padded = restorer, padded

    def forward(self, degraded: Tensor) -> Tensor:
        restorer = self.restorer
        restored = restorer.restore(degraded) if self.padded else restorer(restorer.prepare(degraded))
        return restored.clamp(*restorer.info.input_range)


@keeping_environment()
def export(
    model: ModelLike,
    output: PathLike,
    *,
    size: tuple[int, int] | None = None,
    int8: bool = False,
    data: PathLike | None = None,
    display: str | None = None,
) -> Export:
    """Write a graph from ``degraded`` to ``restored``, both float (1, C, H, W), with ``prepare`` inside it.

    Height and width are dynamic, unless ``size`` or the model's camera fixes them. ``int8`` quantises the network
    with ranges from the pairs in ``data``. No file is written unless the float graph matches PyTorch to 1e-4.
    """
    require_export_extra()
    output = check_output(output, ".onnx", by="export")
    restorer = twin(load_as(Restorer, model), lambda tensor: tensor.cpu().contiguous())
    if int8 != (data is not None):
        raise InputError("--int8 and --data go together: the pairs give the ranges of the network's values.")
    pairs = require_set(data, TRAINING, display).pairs(encoding=restorer.info.encoding) if data else []
    size = size or restorer.frame_size
    if size and min(size) < 1:
        raise InputError(f"A frame's height and width must be positive, not {size}.")
    multiple, least = (1, 1) if size else (restorer.multiple, max(restorer.min_size, 2 * restorer.multiple))
    unit = multiple * -(-max(least, 32) // multiple)
    traced = _scene(restorer, size or (2 * unit, 3 * unit), 0)
    checked = _scene(restorer, size or (3 * unit + multiple, 2 * unit + 3 * multiple), 1)
    whole = _Whole(restorer, padded=bool(size)).eval()

    with torch.no_grad(), seeded("export"):
        expected = whole(checked)
        graph = _trace(whole, traced, multiple, least, dynamic=not size)
    facts = {"info": stored_info(restorer), "multiple": multiple, "min_size": least, "precision": "fp32"}
    facts |= {"parameters": count_parameters(restorer), "macs": count_macs(restorer)}
    with atomic_path(output, by="export") as partial:
        _save(graph, partial, facts)
        exported = OnnxRestorer(partial)
        exported.path = "The graph"
        remedy = "" if size else " Try a fixed --size HEIGHT WIDTH."
        try:
            error = (exported(checked) - expected).abs().max().item() / restorer.info.input_range[1]
        except InputError as failure:
            raise InputError(f"{failure}{remedy}") from failure
        if not error <= TOLERANCE:
            raise InputError(f"The graph differs from the model by {error:.1e}, so it was not written.{remedy}")
        measured = None
        if int8:
            _save(quantise(graph, exported, pairs), partial, facts | {"precision": "int8"})
            measured = compare(exported, OnnxRestorer(partial), pairs)
    return Export(output, size, multiple, error, measured)


def _scene(restorer: Restorer, size: tuple[int, int], seed: int) -> Tensor:
    """An image such as the model expects: through its camera, if it has one."""
    scene = convert(dead_leaves(*size, seed), "linear", restorer.info.input_space)
    scene = scene[torch.arange(restorer.channels) % 3][None]
    if (camera := camera_in(restorer)) is not None and size == camera.frame_size:
        with torch.no_grad(), seeded("export", seed):
            scene = camera(scene)
    return scene.contiguous()


def _trace(whole: _Whole, example: Tensor, multiple: int, least: int, *, dynamic: bool) -> Any:
    sides = {axis: torch.export.Dim(name, min=-(-least // multiple)) for axis, name in ((2, "rows"), (3, "columns"))}
    shapes = ({axis: side if multiple == 1 else multiple * side for axis, side in sides.items()},) if dynamic else None
    names: dict[str, Any] = dict(input_names=["degraded"], output_names=["restored"])
    try:
        with _tracing:
            program = torch.onnx.export(whole, (example,), dynamic_shapes=shapes, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:200]
        remedy = " Try a fixed --size HEIGHT WIDTH." if dynamic else ""
        raise InputError(f"{type(whole.restorer).__name__} cannot be exported: {cause}{remedy}") from error
    assert program
    return program.model_proto


def _save(graph: Any, path: Path, facts: dict[str, Any]) -> None:
    import onnx

    for entry in (*graph.graph.node, *graph.graph.value_info, *graph.graph.initializer, graph.graph):
        del entry.metadata_props[:]  # stack traces, with the paths of this machine in them
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(facts)})
    path.write_bytes(graph.SerializeToString())
