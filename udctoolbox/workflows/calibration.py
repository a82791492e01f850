"""From a folder of pairs to a camera file and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from udctoolbox.calibration.camera import Findings, fit_pairs
from udctoolbox.camera.model import Camera
from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, check_output
from udctoolbox.core.modelfile import save
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.pairs import declared_space, without
from udctoolbox.degradations.jpeg_traces import detect_compression
from udctoolbox.io.colour import check_space
from udctoolbox.workflows.calibration_report import write_report


@dataclass
class Calibration:
    """What ``calibrate`` returns."""

    camera: Camera
    findings: Findings
    report: Path | None = None


def calibrate(
    data: PathLike,
    output: PathLike | None = None,
    *,
    input_space: str | None = None,
    display: str | None = None,
    licence: str = "unspecified",
    exclude: Sequence[str] = (),
    align: bool = True,
    device: Device = None,
) -> Calibration:
    """Fit a camera to the training pairs in ``data``. Pairs that cannot be used are named and left out.

    With ``output``, a .safetensors file, the camera is saved there and its HTML report beside it. Without an
    ``input_space``, it is the one that the files declare, or else the one that explains the pairs.
    """
    if input_space is not None:
        check_space(input_space)
    device = pick_device(device)
    found = require_set(data, TRAINING, display)
    pairs = without(found.pairs(encoding=(encoding := found.encoding())), exclude)
    path = None if output is None else check_output(output, ".safetensors", new=True)
    report = check_output(path.with_suffix(".html"), ".html", by="calibrate") if path else None
    space = input_space or declared_space(pairs) or (None if encoding == "unit" else "linear")

    camera, findings = fit_pairs(pairs, space=space, align=align, device=device)
    for name, reason in findings.rejected.items():
        note(f"Pair {name} is not fitted: {reason}.")
    if findings.changed:
        note(f"Aligned {len(findings.changed)} of {len(findings.fitted)} pairs. The report says what was corrected.")
    if input_space is None:
        evidence = "are" if space else "declare no colour space, and fit best as"
        note(f"The pairs {evidence} {camera.info.input_space}; --input-space overrides that.")
    first = findings.pairs[findings.fitted[0]]
    if compression := first.degraded.header().compression or detect_compression(first.tensors()[0]):
        note("The pairs are JPEG-compressed, and the camera simulates that.")
        camera = camera.compressing(compression)
    camera.info = replace(camera.info, encoding=encoding, licence=licence)
    if path and report:
        save(camera, path)
        options = [f"--display={display}"] * bool(display) + [f"--input-space={input_space}"] * bool(input_space)
        verdict = write_report(report, camera, findings, data, [*options, *(f"--exclude={name}" for name in exclude)])
        note(verdict.headline + f" {report} says why." * (verdict.tone != "good"))
    return Calibration(camera, findings, report)
