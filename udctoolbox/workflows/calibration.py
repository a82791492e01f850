"""From a folder of pairs to a camera file and its report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor

from udctoolbox.calibration.camera import Findings, fit_camera
from udctoolbox.camera.model import Camera
from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, check_output
from udctoolbox.core.modelfile import save
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.pairs import fingerprint, without
from udctoolbox.io.colour import check_space
from udctoolbox.io.images import to_tensor
from udctoolbox.workflows.calibration_report import write_report


@dataclass
class Calibration:
    """What ``calibrate`` returns."""

    camera: Camera
    findings: Findings
    report: Path | None = None


class _Half(Sequence[Tensor]):
    """The degraded or the clean images of a dataset, read on demand."""

    def __init__(self, read: Callable[[int], tuple[Tensor, Tensor]], half: int, count: int) -> None:
        self.read, self.half, self.length = read, half, count

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self.read(index)[self.half]


def calibrate(
    data: PathLike,
    output: PathLike | None = None,
    *,
    input_space: str = "linear",
    display: str | None = None,
    licence: str = "unspecified",
    exclude: Sequence[str] = (),
    device: Device = None,
) -> Calibration:
    """Fit a camera to the training pairs in ``data``. Pairs that are unrelated or out of line are named and left out.

    With ``output``, a .safetensors file, the camera is saved there and its HTML report beside it.
    """
    check_space(input_space)
    device = pick_device(device)
    found = require_set(data, TRAINING, display)
    pairs = without(found.pairs(encoding=(encoding := found.encoding())), exclude)
    path = None if output is None else check_output(output, ".safetensors", new=True)
    report = check_output(path.with_suffix(".html"), ".html") if path else None
    names, fingerprints = [pair.name for pair in pairs], {}

    @lru_cache(1)
    def read(index: int) -> tuple[Tensor, Tensor]:
        degraded, clean = pairs[index].pixels()
        fingerprints[names[index]] = fingerprint(degraded, clean)
        return to_tensor(degraded), to_tensor(clean)

    halves = (_Half(read, half, len(pairs)) for half in (0, 1))
    camera, findings = fit_camera(names, *halves, space=input_space, device=device)
    for name, reason in findings.rejected.items():
        note(f"Pair {name} is not fitted: {reason}.")
    seen = sorted(fingerprints[name] for name in findings.fitted)
    camera.info = replace(camera.info, encoding=encoding, training_data=seen, licence=licence)
    if path and report:
        save(camera, path)
        shown = list(findings.scores)
        write_report(report, camera, findings, {name: read(names.index(name)) for name in shown[:2] + shown[2:][-1:]})
    return Calibration(camera, findings, report)
