"""``udctool train``."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.core.console import console
from udctoolbox.tools.common import Assignments, Device, Plugins

INTERRUPTED = 130


def train(
    config: Annotated[str, typer.Argument(help="A config file, or the name of a bundled one.")],
    data: Annotated[Path | None, typer.Option(help="A folder of pairs.", show_default="the config's")] = None,
    val: Annotated[str | None, typer.Option(help="A folder of validation pairs, or 'none'.")] = None,
    teacher: Annotated[str | None, typer.Option(help="The frozen restorer that a student learns from.")] = None,
    pretrained: Annotated[
        str | None, typer.Option(help="The diffusion U-Net to fine-tune: ffhq, imagenet, a hub name or a folder.")
    ] = None,
    restorer: Annotated[str | None, typer.Option(help="The frozen restorer in MPGNet's loss.")] = None,
    generator: Annotated[str | None, typer.Option(help="A generator that simulates pairs during training.")] = None,
    photos: Annotated[
        Path | None, typer.Option(help="Clean photos for the generator.", show_default="procedural scenes")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Train briefly on simulated pairs, with no dataset.")] = False,
    steps: Annotated[int | None, typer.Option(help="The number of steps. Schedules are scaled to it.")] = None,
    work_dir: Annotated[
        Path | None,
        typer.Option(help="The folder for the model, report and checkpoints.", show_default="work_dirs/CONFIG"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the weights, crops and noise.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many times, with successive seeds.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the latest checkpoint.")] = False,
    nproc: Annotated[int, typer.Option(help="The number of processes on this machine, one for each GPU.")] = 1,
    assignments: Assignments = None,
    plugins: Plugins = None,
    device: Device = None,
) -> None:
    """Train a restorer or a generator."""
    launch(udctoolbox.train, **locals())


def launch(
    function: Callable[..., Any],
    assignments: list[str] | None,
    plugins: list[str] | None,
    seeds: int | None,
    **options: Any,
) -> None:
    """Call ``train`` or ``distill`` with a command's options, and say where the results are."""
    options |= dict(overrides=parse_overrides(assignments or []), plugins=plugins or ())
    runs = [function(**options)] if seeds is None else udctoolbox.train_seeds(seeds=seeds, using=function, **options)
    if runs[-1].result is None:
        raise typer.Exit(INTERRUPTED if runs[-1].interrupted else 0)
    for run in () if console.quiet else runs:
        print(f"Model:  {run.model}\nReport: {run.report}")
