"""``udctool evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.core.files import check_output
from udctoolbox.core.ranks import is_first
from udctoolbox.tools.common import Device, Display, Precision, SelfEnsemble, print_table
from udctoolbox.tools.restore import Fuse, Mirror, Turn, Window

PROTOCOL_HELP = "The benchmark whose scoring rules to follow: standard, udc2020, synth, mipi2022, udc_sit or udc_vit."
Protocol = Annotated[str | None, typer.Option(help=PROTOCOL_HELP, show_default="standard, or the dataset's own")]
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", help="A further metric: LPIPS, CIEDE2000, Flare, NIQE, ...")
]
_SPACE = "The pairs' colour space: linear or srgb. Images are converted to the model's own."
InputSpace = Annotated[str | None, typer.Option(help=_SPACE, show_default="as tagged, or else the model's")]
_CAMERA = (
    "A calibrated camera, or a model that contains one. Adds a score of each result's consistency with its capture."
)
Camera = Annotated[str | None, typer.Option(help=_CAMERA)]
Split = Annotated[str | None, typer.Option(help="train, val or test.", show_default="test if it exists, or else val")]


def evaluate(
    entry: Annotated[str, typer.Argument(help="A model, a folder of outputs, or a challenge results.mat or zip.")],
    data: Annotated[Path, typer.Option(help="A folder of pairs, or of degraded images without clean ones.")],
    protocol: Protocol = None,
    metric: Metrics = None,
    camera: Camera = None,
    split: Split = None,
    display: Display = None,
    input_space: InputSpace = None,
    turn: Turn = 0,
    mirror: Mirror = False,
    window: Window = None,
    fuse: Fuse = True,
    json: Annotated[Path | None, typer.Option(help="Also write the result to this .json file.")] = None,
    precision: Precision = "auto",
    self_ensemble: SelfEnsemble = False,
    device: Device = None,
) -> None:
    """Score a model or its outputs, and the untouched input for comparison."""
    from udctoolbox.evaluation.results import mask_note, score_table, write_result
    from udctoolbox.reports.page import SIMULATED

    json = json if is_first() else None
    if json:
        check_output(json, ".json", by="evaluate")
    result = udctoolbox.evaluate(
        entry,
        data,
        protocol=protocol,
        metrics=metric or (),
        camera=camera,
        split=split,
        display=display,
        input_space=input_space,
        turn=turn,
        mirror=mirror,
        window=window,
        fuse=fuse,
        precision=precision,
        self_ensemble=self_ensemble,
        device=device,
    )
    if json:
        write_result(result, json, by="evaluate")
    named_split = f", {found} split" if (found := result["dataset"]["split"]) else ""
    print(f"{entry} on {data}{named_split}, protocol {result['protocol']}")
    print_table(*score_table(result))
    if masked := mask_note(result["images"]):
        print(masked)
    if result["dataset"].get("simulated"):
        print(SIMULATED)
