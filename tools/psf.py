"""``udctool psf``."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

import udctoolbox

_MASK = "stripes, pentile, open, a mask image (white is open), a measured .npy PSF, or a folder of bracketed shots."


def psf(
    mask: Annotated[str, typer.Argument(help=_MASK)],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .npy file; its picture goes beside it.")],
    pitch_um: Annotated[float, typer.Option(help="The width on the display that the mask covers.")] = 168.0,
    open_ratio: Annotated[float, typer.Option(help="The open share of a built-in layout.")] = 0.2072,
    threshold: Annotated[float | None, typer.Option(help="Makes a photographed mask binary: 0 to 1.")] = None,
    aperture_mm: Annotated[float, typer.Option(help="The diameter of the lens's pupil.")] = 4.0,
    focal_length_mm: Annotated[float, typer.Option(help="Of the lens.")] = 10.0,
    pixel_um: Annotated[float, typer.Option(help="The sensor's pixel size.")] = 2.0,
    wavelengths_nm: Annotated[str, typer.Option(help="One for each channel.")] = "610,530,470",
    size: Annotated[int, typer.Option(help="The PSF's side in pixels.")] = 257,
    exposures: Annotated[str | None, typer.Option(help="Of the shots, as 1,8,64.", show_default="estimated")] = None,
    input_space: Annotated[
        str | None, typer.Option(help="Of the shots: linear or srgb.", show_default="linear")
    ] = None,
) -> None:
    """Compute a camera's point spread function from its display, or fuse a measured one."""
    from udctoolbox.workflows.psf import picture_path

    udctoolbox.psf(
        mask,
        output,
        pitch_um=pitch_um,
        open_ratio=open_ratio,
        threshold=threshold,
        aperture_mm=aperture_mm,
        focal_length_mm=focal_length_mm,
        pixel_um=pixel_um,
        wavelengths_nm=_numbers(wavelengths_nm),
        size=size,
        exposures=_numbers(exposures) if exposures else None,
        input_space=input_space,
    )
    print(f"PSF:     {output}\nPicture: {picture_path(output)}")


def _numbers(text: str) -> list[float]:
    try:
        return [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ZeroDivisionError):
        raise udctoolbox.InputError(f"Expected numbers separated by commas, but got {text!r}.") from None
