"""``udctool calibrate``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import udctoolbox
from udctoolbox.core.host import release_large_blocks
from udctoolbox.tools import psf as shared
from udctoolbox.tools.common import Device, Display, Exclude, print_table


def _unpaired(text: str, default: str | bool = False, **more: Any) -> Any:
    return typer.Option(help=text, show_default=default, rich_help_panel="Without pairs", **more)


def calibrate(
    output: Annotated[Path, typer.Option("--output", "-o", help="The camera's .safetensors file.")],
    data: Annotated[Path | None, typer.Argument(help="A folder of pairs in LQ/ and HQ/.")] = None,
    input_space: Annotated[
        str | None,
        typer.Option(
            help="The frames' colour space: linear or srgb.", show_default="as tagged or detected; linear without pairs"
        ),
    ] = None,
    display: Display = None,
    exclude: Exclude = None,
    align: Annotated[bool, typer.Option(help="Register the pairs and match their exposure first.")] = True,
    licence: Annotated[str, typer.Option(help="The terms of use to store in the file.")] = "unspecified",
    device: Device = None,
    psf: Annotated[Path | None, _unpaired("A .npy PSF, or a folder of bracketed shots.", metavar="FILE")] = None,
    panel: Annotated[str | None, _unpaired("stripes, pentile, open or a mask image.", metavar="LAYOUT")] = None,
    size: Annotated[tuple[int, int] | None, _unpaired("The size of its frames.", metavar="HEIGHT WIDTH")] = None,
    transmission: Annotated[
        str | None,
        _unpaired("The share of light that the display passes, as 0.4 or as 0.5,0.5,0.3.", "the panel's, or 1"),
    ] = None,
    bits: Annotated[int | None, _unpaired("The bit depth to which frames are rounded.", "8")] = None,
    read_variance: shared.ReadVariance = None,
    shot_gain: shared.ShotGain = None,
    pitch_um: shared.Pitch = None,
    open_ratio: shared.OpenRatio = None,
    threshold: shared.Threshold = None,
    aperture_mm: shared.Aperture = None,
    focal_length_mm: shared.FocalLength = None,
    pixel_um: shared.Pixel = None,
    wavelengths_nm: shared.Wavelengths = None,
) -> None:
    """Fit a camera's blur, haze, shading and noise to pairs, or make a camera from a PSF or a panel's layout."""
    if [data, psf, panel].count(None) != 2:
        raise udctoolbox.InputError("Give one of a folder of pairs, --psf FILE and --panel LAYOUT.")
    both = _given(input_space=input_space, licence=licence)
    paired = _given(display=display, exclude=exclude or None, device=device, align=None if align else False)
    unpaired = _given(
        size=size,
        transmission=shared.numbers(transmission),
        bits=bits,
        read_variance=read_variance,
        shot_gain=shot_gain,
        pitch_um=pitch_um,
        open_ratio=open_ratio,
        threshold=threshold,
        aperture_mm=aperture_mm,
        focal_length_mm=focal_length_mm,
        pixel_um=pixel_um,
        wavelengths_nm=shared.numbers(wavelengths_nm),
    )
    if data is not None:
        from udctoolbox.workflows.calibration_report import score_table

        _refuse(unpaired, "when the camera is fitted to pairs")
        release_large_blocks()
        result = udctoolbox.calibrate(data, output, **both, **paired)
        print_table(*score_table(result.findings))
        print(f"Camera: {output}\nReport: {result.report}")
        return
    _refuse({key: value for key, value in paired.items() if (key, value) != ("device", "cpu")}, "without pairs")
    if size is None:
        raise udctoolbox.InputError("Give the size of the camera's frames, as --size HEIGHT WIDTH.")
    camera = udctoolbox.make_camera(output, psf=psf, panel=panel, **both, **unpaired)
    print(f"{camera.info.description}\nFrames: {size[1]}x{size[0]}, {camera.info.input_space}\nCamera: {output}")


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _refuse(options: Mapping[str, Any], when: str) -> None:
    for key in options:
        raise udctoolbox.InputError(f"--{key.replace('_', '-')} has no effect {when}. Leave it out.")
