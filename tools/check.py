"""``udctool check``."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import udctoolbox
from udctoolbox.tools.common import Display
from udctoolbox.tools.evaluate import Protocol


def check(
    data: Annotated[Path, typer.Argument(help="A folder of pairs; all its splits are checked.")],
    photos: Annotated[
        Path | None, typer.Option(help="Photos for simulation, to search for validation and test scenes.")
    ] = None,
    protocol: Protocol = None,
    display: Display = None,
) -> None:
    """Check a dataset for unmatched, damaged, misaligned, clipped or duplicate images, and for leaks between splits."""
    audit = udctoolbox.check(data, photos=photos, protocol=protocol, display=display)
    for line in audit.sets:
        print(f"Checked {line}")
    for finding in audit.notes:
        print(f"note: {finding.message}")
    for finding in audit.findings:
        print(f"{finding.kind}: {finding.message}")
    if audit.findings:
        counts = ", ".join(f"{count} {kind}" for kind, count in Counter(f.kind for f in audit.findings).items())
        raise udctoolbox.InputError(f"{data} has faults ({counts}). Mend or remove the files listed.")
    print("No faults found.")
