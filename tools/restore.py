"""``udctool restore``."""

from pathlib import Path
from typing import Annotated, Any

import typer

import udctoolbox
from udctoolbox.tools.common import MODEL_HELP, Device, Precision, SelfEnsemble


def restore(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Image files or folders.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The results' folder, or a .zip: a 2020 challenge submission.")
    ],
    input_space: Annotated[str | None, typer.Option(help="linear or srgb.", show_default="the model's")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")] = False,
    precision: Precision = "auto",
    self_ensemble: SelfEnsemble = False,
    device: Device = None,
) -> None:
    """Restore photos, keeping their names and bit depth."""
    options: dict[str, Any] = dict(
        input_space=input_space, overwrite=overwrite, precision=precision, self_ensemble=self_ensemble, device=device
    )
    if output.suffix.lower() == ".zip":
        count = udctoolbox.write_submission(model, inputs, output, **options)
        print(f"Restored {count} image{'s' * (count > 1)} into {output}")
        return
    done = udctoolbox.restore_files(model, inputs, output, **options)
    if done.written:
        print(f"Restored {len(done.written)} image{'s' * (len(done.written) > 1)} into {output}")
    if done.failed:
        raise udctoolbox.InputError("\n  ".join([f"{len(done.failed)} could not be restored:", *done.failed.values()]))
