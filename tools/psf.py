"""``udctool psf``, and the options that ``udctool calibrate --panel`` shares with it."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import udctoolbox
from udctoolbox.tools.common import print_table

if TYPE_CHECKING:
    from udctoolbox.workflows.psf import Figures

_MASKS = (
    "stripes, pentile, open, a mask image (white is open), a measured .npy PSF, or a folder of bracketed shots. "
    "Give several layouts to rank them. A suffix, as in stripes:0.3, sets a layout's open ratio."
)
_OUTPUT = "A .npy file, which gets a preview image beside it. For several layouts, a folder."


def _panel(text: str, default: str | bool) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="Panel, lens and sensor")


Pitch = Annotated[float | None, _panel("The width on the display that the mask covers.", "168")]
OpenRatio = Annotated[float | None, _panel("The share of a built-in layout's area that is open.", "0.2072")]
Threshold = Annotated[
    float | None, _panel("The level, from 0 to 1, that makes a mask image binary.", "Otsu's, for a photo")
]
Aperture = Annotated[float | None, _panel("The diameter of the lens's pupil.", "4")]
FocalLength = Annotated[float | None, _panel("The lens's focal length.", "10")]
Pixel = Annotated[float | None, _panel("The sensor's pixel size.", "2")]
Wavelengths = Annotated[str | None, _panel("The wavelength of each colour channel.", "610,530,470")]
ReadVariance = Annotated[float | None, _panel("The noise's variance at black, where white is 1.", "5e-6")]
ShotGain = Annotated[float | None, _panel("The noise's variance per unit of light.", "2e-4")]


def psf(
    masks: Annotated[list[str], typer.Argument(help=_MASKS)],
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_OUTPUT)] = None,
    pitch_um: Pitch = None,
    open_ratio: OpenRatio = None,
    threshold: Threshold = None,
    aperture_mm: Aperture = None,
    focal_length_mm: FocalLength = None,
    pixel_um: Pixel = None,
    wavelengths_nm: Wavelengths = None,
    size: Annotated[int | None, typer.Option(help="The PSF's side, in pixels.", show_default="257")] = None,
    exposures: Annotated[
        str | None, typer.Option(help="The bracketed shots' relative exposures, as 1,8,64.", show_default="estimated")
    ] = None,
    input_space: Annotated[
        str | None, typer.Option(help="The shots' colour space: linear or srgb.", show_default="as tagged")
    ] = None,
    read_variance: ReadVariance = None,
    shot_gain: ShotGain = None,
) -> None:
    """Compute a point spread function from a display's layout or from bracketed shots, or rank display layouts."""
    from udctoolbox.workflows import psf as workflow

    settings: dict[str, Any] = dict(
        pitch_um=pitch_um,
        open_ratio=open_ratio,
        threshold=threshold,
        aperture_mm=aperture_mm,
        focal_length_mm=focal_length_mm,
        pixel_um=pixel_um,
        wavelengths_nm=numbers(wavelengths_nm),
        size=size,
        exposures=numbers(exposures),
        input_space=input_space,
    )
    if len(masks) > 1:
        _print_ranking(
            workflow.compare_panels(masks, output, read_variance=read_variance, shot_gain=shot_gain, **settings)
        )
        if output:
            print(f"PSFs and pictures: {output}")
        return
    if read_variance is not None or shot_gain is not None:
        raise udctoolbox.InputError("--read-variance and --shot-gain only affect the ranking of several layouts.")
    figures = workflow.Figures.of(masks[0], workflow.write(masks[0], output, settings))
    if figures.transmission is not None:
        print(f"Transmission: {figures.transmission:.1%}\nLight within the window: {figures.within:.1%}")
    print_table(
        ["MTF at cycles per pixel", *map(str, workflow.MTF_FREQUENCIES), "Mean"],
        [[key, *(f"{value:.3f}" for value in (*line, figures.mean_mtf[key]))] for key, line in figures.mtf.items()],
    )
    if output:
        print(f"PSF:     {output}\nPicture: {workflow.picture_path(output)}")


def _print_ranking(ranking: Sequence["Figures"]) -> None:
    header = ["Rank", "Layout", "Restorable PSNR", "Transmission", "Within window", "Mean MTF across", "Mean MTF down"]
    rows = []
    for rank, row in enumerate(ranking, 1):
        light = (f"{row.restorable_psnr:.2f} dB", f"{row.transmission:.1%}", f"{row.within:.1%}")
        rows.append([rank, row.name, *light, *(f"{value:.3f}" for value in row.mean_mtf.values())])
    print_table(header, rows)


def numbers(text: str | None) -> list[float] | None:
    """The value of an option such as ``610,530,470`` or ``1/500,1/60``."""
    try:
        return None if text is None else [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ZeroDivisionError):
        raise udctoolbox.InputError(f"Expected numbers separated by commas, but got {text!r}.") from None
