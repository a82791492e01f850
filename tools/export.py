"""``udctool export``."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.tools.common import MODEL_HELP, Display


def export(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx file, or a .tflite file for LiteRT.")],
    size: Annotated[tuple[int, int] | None, typer.Option(metavar="HEIGHT WIDTH", help="Fix the frame's size.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantise the network; needs --data.")] = False,
    data: Annotated[Path | None, typer.Option(help="Pairs from the camera, to calibrate and score --int8.")] = None,
    display: Display = None,
) -> None:
    """Write a restorer as one ONNX or LiteRT file, checked against PyTorch."""
    from udctoolbox.restorers.base import Restorer
    from udctoolbox.zoo.loading import load_as

    restorer = load_as(Restorer, model)
    with _quiet():
        done = udctoolbox.export(restorer, output, size=size, int8=int8, data=data, display=display)
    sizes = f"{done.size[1]}x{done.size[0]}" if done.size else f"any size whose sides are multiples of {done.multiple}"
    print(f"Wrote {done.path}, for {sizes}. In float it is within {done.error:.1e} of PyTorch.")
    if measured := done.int8:
        lost, gain = measured.float_psnr - measured.int8_psnr, measured.float_ms / measured.int8_ms
        pairs = "one pair" if measured.pairs == 1 else f"{measured.pairs} pairs"
        print(f"On {pairs} int8 loses {lost:.2f} dB, of {measured.float_psnr:.2f}.")
        print(f"It runs {gain:.2f} times as fast: {measured.float_ms:.0f} to {measured.int8_ms:.0f} ms a frame.")


@contextmanager
def _quiet() -> Iterator[None]:
    """torch's exporter logs pages of advice that is meant for its developers."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()), redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(before)
