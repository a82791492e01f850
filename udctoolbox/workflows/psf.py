"""``udctool psf``, and ``udctool calibrate`` without pairs: PSFs, their figures, and cameras made from them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from udctoolbox.camera.panels import LAYOUTS, panel_psf
from udctoolbox.camera.psf import PSF, READ_VARIANCE, SHOT_GAIN
from udctoolbox.camera.psf_files import fuse_brackets, make_psf, write_psf
from udctoolbox.core.component import Space
from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike, atomic_path, check_output
from udctoolbox.core.modelfile import save
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.colour import check_space, convert
from udctoolbox.io.images import list_images, open_file, read_photo
from udctoolbox.workflows.psf_picture import draw

if TYPE_CHECKING:
    from udctoolbox.camera.model import Camera

MTF_FREQUENCIES = (0.05, 0.1, 0.25, 0.5)
_LENS = ("aperture_mm", "focal_length_mm", "pixel_um", "wavelengths_nm", "size")
_SETTINGS = {
    "an open lens": _LENS,
    "a layout with its own ratio": (*_LENS, "pitch_um"),
    "a built-in layout": (*_LENS, "pitch_um", "open_ratio"),
    "a mask image": (*_LENS, "pitch_um", "threshold"),
    "a PSF file": (),
    "shots of a point source": ("size", "exposures", "input_space"),
}
"""What each kind of input can be given."""


@dataclass(frozen=True)
class Figures:
    """What ``udctool psf`` prints about a PSF. Each figure is the mean over the channels."""

    name: str
    transmission: float | None
    """The share of the light that the display passes. Of a measured PSF, it and ``within`` are unknown."""
    within: float | None
    """The share of that light which lies in the window."""
    mtf: dict[str, list[float]]
    """The ``horizontal`` and ``vertical`` MTF at each of ``MTF_FREQUENCIES``, in cycles per pixel."""
    mean_mtf: dict[str, float]
    """The same, averaged over all frequencies."""
    restorable_psnr: float | None
    """In dB: what a Wiener filter is expected to reach at the exposure that suits the lens without a display."""

    @classmethod
    def of(cls, name: object, spread: PSF, **sensor: float) -> "Figures":
        mtf = spread.mtf().mean(0)
        lines = {"horizontal": mtf[0], "vertical": mtf[: mtf.shape[1], 0]}
        sampled = {key: [line[round(f * len(mtf))].item() for f in MTF_FREQUENCIES] for key, line in lines.items()}
        means = {key: line.mean().item() for key, line in lines.items()}
        if spread.far is None:
            return cls(str(name), None, None, sampled, means, None)
        light = (spread.transmission.mean().item(), spread.within.mean().item())
        return cls(str(name), *light, sampled, means, spread.restorable_psnr(**sensor))


def psf(source: PathLike, output: PathLike | None = None, **settings: Any) -> np.ndarray:
    """A PSF (H, W, C) that sums to 1, from a layout's name, a mask image, a measured .npy file or a folder of shots.

    ``settings`` are the command's options: the optics of a panel, or ``exposures`` and ``input_space`` for shots, and
    ``size``. With ``output``, a .npy name, the PSF and its picture are saved. Unlike the array, that file also holds a
    panel's transmission and far light.
    """
    return write(source, output, settings).array()


def write(source: PathLike, output: PathLike | None, settings: Mapping[str, Any]) -> PSF:
    """As ``psf``, but with all that is known of the light."""
    settings = _effective(settings, [_kind(source)])
    if output is not None:
        output = _check_outputs(source, output)
    spread = _compute(source, settings)
    if output is not None:
        _save(spread, output)
    return spread


def compare_panels(
    layouts: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    read_variance: float | None = None,
    shot_gain: float | None = None,
    **optics: Any,
) -> list[Figures]:
    """The figures of several layouts, with the one first whose pictures can be restored best at one exposure.

    ``"stripes:0.1"`` gives a built-in layout its own open ratio. With ``output``, a folder, each PSF is saved there.
    """
    sensor = _sensor(read_variance, shot_gain)
    optics, files = _effective(optics, list(map(_kind, layouts))), []
    if output is not None:
        if Path(output).suffix.lower() == ".npy":
            raise InputError(f"With several layouts the output is a folder for their PSFs, not the file {output}.")
        stems = [Path(name).stem if Path(name).exists() else str(name).replace(":", "_") for name in layouts]
        if len(set(stems)) < len(stems):
            raise InputError("Two of the layouts have the same name, so their PSFs would share a file. Rename one.")
        files = [_check_outputs(name, Path(output, f"{stem}.npy")) for name, stem in zip(layouts, stems, strict=True)]
    spreads = [_compute(name, optics) for name in layouts]
    for name, spread in zip(layouts, spreads, strict=True):
        if spread.far is None:
            raise InputError(f"{name} is a measured PSF, whose transmission is unknown, so it cannot be ranked.")
    for spread, file in zip(spreads, files, strict=False):
        _save(spread, file)
    figures = [Figures.of(name, spread, **sensor) for name, spread in zip(layouts, spreads, strict=True)]
    return sorted(figures, key=lambda row: -(row.restorable_psnr or 0))


def make_camera(
    output: PathLike | None = None,
    *,
    size: Sequence[int],
    psf: PathLike | np.ndarray | torch.Tensor | None = None,
    panel: PathLike | None = None,
    transmission: float | Sequence[float] | None = None,
    read_variance: float | None = None,
    shot_gain: float | None = None,
    bits: int = 8,
    input_space: Space = "linear",
    licence: str = "unspecified",
    **optics: Any,
) -> "Camera":
    """A camera for frames of this ``size`` (height, width), from a ``psf`` or from a ``panel`` and its ``optics``.

    ``psf`` is an array, a .npy file or a folder of shots, and ``panel`` a layout's name or a mask image.
    ``transmission`` replaces the panel's, or the 1 of a measured PSF. With ``output``, a .safetensors name, the camera
    is saved.
    """
    from udctoolbox.camera.from_psf import camera_from_psf

    if (psf is None) == (panel is None):
        raise InputError("Give either a PSF or a panel.")
    check_space(input_space)
    given: Any = psf if panel is None else panel
    named = isinstance(given, str | os.PathLike)
    kind = _kind(given) if named else "a PSF file"
    if (panel is None) != (kind in ("a PSF file", "shots of a point source")):
        raise InputError(
            "--psf takes a .npy file or a folder of bracketed shots, and --panel the name of a layout or a mask "
            f"image, so {given if named else 'an array'} does not suit --{'psf' if panel is None else 'panel'}."
        )
    optics, sensor = _effective(optics, [kind]), _sensor(read_variance, shot_gain)
    path = None if output is None else check_output(output, ".safetensors", new=True)
    spread = _compute(given, optics) if named else make_psf(given)
    camera = camera_from_psf(spread, size, transmission=transmission, bits=bits, space=input_space, **sensor)
    origin = f"the {'PSF' if panel is None else 'panel'} {Path(given).name}" if named else "a PSF"
    light = spread.transmission.mean().item() if transmission is None else np.mean(transmission)
    description = f"A camera made from {origin}, with a transmission of {light:.1%}."
    camera.info = replace(camera.info, licence=licence, description=description)
    if path:
        save(camera, path)
    return camera


def picture_path(output: PathLike) -> Path:
    """Where a PSF's picture goes. A plain ``.png`` would often be the mask's own name."""
    return Path(output).with_suffix(".preview.png")


def _kind(source: PathLike) -> str:
    layout, colon, _ = str(source).partition(":")
    if layout in LAYOUTS:
        return "a layout with its own ratio" if colon else "an open lens" if layout == "open" else "a built-in layout"
    if Path(source).is_dir():
        return "shots of a point source"
    return "a PSF file" if Path(source).suffix.lower() == ".npy" else "a mask image"


def _effective(settings: Mapping[str, Any], kinds: Sequence[str]) -> dict[str, Any]:
    """The settings that are given. One that has no effect on any of these kinds of input is refused."""
    given = {key: value for key, value in settings.items() if value is not None}
    known = {key for keys in _SETTINGS.values() for key in keys}
    for key in given:
        if key not in known:
            raise unknown("PSF setting", key, known)
        if not any(key in _SETTINGS[kind] for kind in kinds):
            raise InputError(
                f"--{key.replace('_', '-')} has no effect on {' or '.join(dict.fromkeys(kinds))}. Leave it out."
            )
    return given


def _sensor(read_variance: float | None, shot_gain: float | None) -> dict[str, float]:
    sensor = dict(
        read_variance=READ_VARIANCE if read_variance is None else read_variance,
        shot_gain=SHOT_GAIN if shot_gain is None else shot_gain,
    )
    if not all(0 <= value <= 1 for value in sensor.values()):
        raise InputError("The read variance and the shot gain are in units of white, from 0 to 1.")
    return sensor


def _compute(source: PathLike, settings: Mapping[str, Any]) -> PSF:
    kind = _kind(source)
    settings = {key: value for key, value in settings.items() if key in _SETTINGS[kind]}
    if kind == "a PSF file":
        return make_psf(Path(source))
    if kind == "shots of a point source":
        return _fuse(Path(source), **settings)
    if kind == "a layout with its own ratio":
        layout, _, ratio = str(source).partition(":")
        if layout == "open" or not ratio.replace(".", "", 1).isdecimal():
            raise InputError(f"Expected stripes or pentile with an open ratio, such as stripes:0.3, not {source}.")
        return panel_psf(layout, open_ratio=float(ratio), **settings)
    return panel_psf(str(source), **settings)


def _fuse(folder: Path, input_space: str | None = None, **settings: Any) -> PSF:
    if not (files := list_images(folder)):
        raise InputError(f"{folder} holds no shots of a point source.")
    shots, curves = [], set()
    for file in files:
        shot, curve = read_photo(file, input_space, "srgb" if file.suffix.lower() in (".jpg", ".jpeg") else "linear")
        shots.append(open_file(file).geometry.to_sensor(convert(shot, curve, "linear")))  # a PSF turns with the sensor
        curves.add(curve if isinstance(curve, str) else f"of gamma {curve:g}")
    if input_space is None:
        note(f"Taking the shots to be {' and '.join(sorted(curves))}; --input-space overrides that.")
    return fuse_brackets(shots, **settings)


def _check_outputs(source: PathLike, output: PathLike) -> Path:
    path = Path(output).resolve()
    if _kind(source) in ("a mask image", "a PSF file", "shots of a point source") and Path(source).resolve() in (
        path,
        *path.parents,
    ):
        raise InputError(f"The output would overwrite {source}, or lie among its shots. Choose another name.")
    output = check_output(output, ".npy", by="psf")
    check_output(picture_path(output), ".png", by="psf")
    return output


def _save(spread: PSF, output: Path) -> None:
    with atomic_path(output, by="psf") as partial, partial.open("wb") as file:
        write_psf(file, spread)
    draw(spread, picture_path(output))
