"""``udctool bench``."""

from typing import Annotated

import typer

import udctoolbox
from udctoolbox.tools.common import MODEL_HELP, Device, Precision, print_table


def bench(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="HEIGHT WIDTH", help="The frame to time.", show_default="the camera's, or 1024 2048"),
    ] = None,
    precision: Precision = "auto",
    device: Device = None,
) -> None:
    """Measure a restorer's parameters, MACs, latency and memory."""
    cost = udctoolbox.measure(model, size, device, precision)
    frame = f"{cost.size[1]}x{cost.size[0]} on {cost.device} in {cost.precision}"
    rows = [
        ("Parameters", f"{cost.parameters:,}"),
        ("MACs for 256x256", f"{cost.macs / 1e9:.2f} G"),
        (f"Latency for {frame}", f"{cost.latency_ms:,.1f} ms"),
        ("Peak memory", f"{cost.peak_memory_mb:,.0f} MB"),
    ]
    print_table([model, ""], rows)
