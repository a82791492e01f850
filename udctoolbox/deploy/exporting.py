"""``udctool export``: a restorer as one ONNX or LiteRT file, checked against PyTorch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from udctoolbox.camera.model import camera_in
from udctoolbox.core.component import stored_info
from udctoolbox.core.devices import twin
from udctoolbox.core.files import PathLike, atomic_path, check_output
from udctoolbox.core.host import keeping_environment
from udctoolbox.core.modelfile import METADATA_KEY
from udctoolbox.core.seeding import seeded
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.deploy.quantising import Quantised, compare, quantise, share_out
from udctoolbox.deploy.tracing import Whole, fix_size, trace, trace_fixed, trace_quickly
from udctoolbox.errors import InputError
from udctoolbox.inference.cost import count_macs, count_parameters
from udctoolbox.inference.exported import RUNTIMES, ExportedRestorer, require_export_extra, require_litert_extra
from udctoolbox.io.colour import convert
from udctoolbox.layers.grids import Size
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.mobile import MobileGuided
from udctoolbox.restorers.physical import CameraRestorer
from udctoolbox.zoo.loading import ModelLike, load_as

TOLERANCE = 1e-4
_LAMP = 20.0  # times white, in the scene that checks a camera's graph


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
    """Write a graph from the float image ``degraded`` to ``restored``, with ``prepare`` inside it.

    In an .onnx file they are (1, C, H, W), with height and width dynamic unless ``size`` or the model's camera fixes
    them. In a .tflite file they are (1, H, W, C), and fixed. ``int8`` quantises the network with ranges from the pairs
    in ``data``. No file is written unless the float graph matches PyTorch to 1e-4.
    """
    require_export_extra()
    output = check_output(output, *RUNTIMES, by="export")
    restorer = twin(load_as(Restorer, model), lambda tensor: tensor.cpu().contiguous())
    if int8 != (data is not None):
        raise InputError("--int8 and --data go together: the pairs give the ranges of the network's values.")
    pairs = require_set(data, TRAINING, display).pairs(encoding=restorer.info.encoding) if data else []
    size = size or restorer.frame_size
    if size and min(size) < 1:
        raise InputError(f"A frame's height and width must be positive, not {size}.")
    if for_phones := output.suffix.lower() == ".tflite":
        require_litert_extra()
        if isinstance(restorer, CameraRestorer) and not isinstance(restorer, MobileGuided):
            raise InputError(
                f"{type(restorer).__name__} needs Fourier transforms, which a .tflite export does not cover. Export it "
                "as .onnx, or distil it with the config distill_phone_guided."
            )
        if not size:
            raise InputError("A .tflite file is for frames of one size. Give --size HEIGHT WIDTH.")
    multiple, least = (1, 1) if size else (restorer.multiple, max(restorer.min_size, 2 * restorer.multiple))
    facts = {"info": stored_info(restorer), "multiple": multiple, "min_size": least, "precision": "fp32"}
    facts |= {"parameters": count_parameters(restorer), "macs": count_macs(restorer)}
    whole = Whole(restorer, size)

    with atomic_path(output, by="export") as partial, torch.no_grad(), seeded("export"):
        graph, error = (None, 0.0) if restorer.frame_size or for_phones else _quick_graph(whole, size, partial)
        if graph is None:
            traced, checked = (size, size) if size else _small_sizes(restorer, None)
            example = torch.zeros(1, restorer.channels, *traced)
            graph = (size and trace_fixed(whole, example)) or trace(whole, example, None if size else least)
            error = _check(exported := _written(graph, partial, facts), whole, checked)
        else:
            exported = _written(graph, partial, facts)
        measured = None
        if int8:
            for_ranges, for_scores = share_out(pairs)
            simulated = [_scene(restorer, restorer.frame_size)] if camera_in(restorer) and restorer.frame_size else []
            graph = quantise(graph, exported, for_ranges, simulated)
            measured = compare(exported, _written(graph, partial, facts | {"precision": "int8"}), for_scores)
    return Export(output, size, multiple, error, measured)


def _quick_graph(whole: Whole, size: Size | None, path: Path) -> tuple[Any | None, float]:
    """A graph that was traced and checked on small images, and its error. There is none if that did not work."""
    traced, checked = _small_sizes(whole.restorer, size)
    if (graph := trace_quickly(whole, _scene(whole.restorer, traced))) is None:
        return None, 0.0
    try:
        error = _check(_written(graph, path, {"info": stored_info(whole.restorer)}), whole, checked)
    except InputError:
        return None, 0.0
    return fix_size(graph, (1, whole.restorer.channels, *size)) if size else graph, error


def _small_sizes(restorer: Restorer, size: Size | None) -> tuple[Size, Size]:
    """One to trace with and another to check with. They need the same padding as ``size``, and are no larger."""
    multiple = restorer.multiple
    unit = multiple * -(-max(restorer.min_size, 2 * multiple, 32) // multiple)

    def like(rows: int, columns: int) -> Size:
        return (
            (min(size[0], rows + size[0] % multiple), min(size[1], columns + size[1] % multiple))
            if size
            else (rows, columns)
        )

    return like(2 * unit, 3 * unit), like(3 * unit + multiple, 2 * unit + 3 * multiple)


def _check(exported: ExportedRestorer, whole: Whole, size: Size) -> float:
    """The largest difference between the two on a scene, which must be within the tolerance."""
    remedy = "" if exported.frame_size else " Try a fixed --size HEIGHT WIDTH."
    exported.path = "The graph"

    def difference(lamp: bool) -> Tensor:
        image = _scene(whole.restorer, size, lamp)
        try:
            return (exported(image) - whole(image)).abs() / exported.info.input_range[1]
        except InputError as failure:
            raise InputError(f"{failure}{remedy}") from failure

    errors = difference(lamp=True)
    if errors.max() > TOLERANCE >= errors.mean():  # solving for a lamp's light magnifies rounding, in PyTorch too
        errors = difference(lamp=False)
    if not (error := errors.max().item()) <= TOLERANCE:
        raise InputError(f"The graph differs from the model by {error:.1e}, so it was not written.{remedy}")
    return error


def _scene(restorer: Restorer, size: Size, lamp: bool = True) -> Tensor:
    """An image such as the model expects. If it has a camera, that takes it, with a lamp in view or nothing clipped."""
    scene = convert(dead_leaves(*size, 1), "linear", restorer.info.input_space)
    scene = scene[torch.arange(restorer.channels) % 3][None]
    if (camera := camera_in(restorer)) is not None and size == camera.frame_size:
        (top, left), side, peak = (n // 3 for n in size), max(1, min(size) // 16), camera.optics.peak
        if lamp:
            scene[..., top : top + side, left : left + side] = camera.optics.from_light(torch.tensor(_LAMP * peak))
        with seeded("export", 1):
            scene = camera(scene) if lamp else camera(scene).clamp(max=0.9 * peak)
    return scene.contiguous()


def _written(graph: Any, path: Path, facts: dict[str, Any]) -> ExportedRestorer:
    """Save the graph in the format that the path's suffix names, and open that file."""
    import onnx

    if path.suffix.lower() == ".tflite":
        from udctoolbox.deploy.litert import translate

        path.write_bytes(translate(graph, {METADATA_KEY: json.dumps(facts)}))
    else:
        for entry in (*graph.graph.node, *graph.graph.value_info, *graph.graph.initializer, graph.graph):
            del entry.metadata_props[:]  # stack traces, with the paths of this machine in them
        onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(facts)})
        path.write_bytes(graph.SerializeToString())
    return RUNTIMES[path.suffix.lower()](path)
