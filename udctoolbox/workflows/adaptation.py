"""``udctool adapt``: from a few pairs to a restorer for their camera."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from udctoolbox.config import load_config, override
from udctoolbox.core import modelfile
from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, check_output, write_text
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.pairs import Pair, scene_fingerprint, without
from udctoolbox.errors import InputError
from udctoolbox.io.colour import check_space
from udctoolbox.registry import RESTORERS
from udctoolbox.training.launch import train
from udctoolbox.training.settings import parse
from udctoolbox.training.workdir import WorkDir
from udctoolbox.workflows.calibration import calibrate
from udctoolbox.workflows.held_out import HeldOut, score_held_out, verdict, write_report

DEFAULT_MINUTES = 10.0
MOST_FOLDS = 4
_UNTIL_TIME_IS_UP = 10**8  # steps


@dataclass(frozen=True)
class Adaptation:
    """What ``adapt`` made."""

    model: Path
    camera: Path
    report: Path
    rejected: dict[str, str]
    """Why each of these pairs was not used."""
    held_out: list[HeldOut]
    """Scores of pairs under models that were made without them."""


def adapt(
    data: PathLike,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    leave_one_out: bool = False,
    exclude: Sequence[str] = (),
    input_space: str = "linear",
    display: str | None = None,
    licence: str = "unspecified",
    seed: int = 0,
    work_dir: PathLike | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: Device = None,
) -> Adaptation:
    """Calibrate a camera on the pairs in ``data``, train a guided restorer on its simulations, and save that.

    ``minutes``, by default 10, is for the whole job. ``steps``, for each training, makes the result repeatable.
    ``leave_one_out`` does it all again without each of up to four pairs, and scores that pair.
    """
    check_space(input_space)
    output, device = check_output(output, ".safetensors", new=not resume), pick_device(device)
    report = check_output(output.with_suffix(".html"), ".html")
    if fixed := [key for key in overrides or {} if key.partition(".")[0] == "data"]:
        raise InputError(f"adapt sets {fixed[0]} itself. Use --exclude, --display and --input-space.")
    found = require_set(data, TRAINING, display)
    pairs = without(found.pairs(encoding=found.encoding()), exclude)
    if leave_one_out and len(pairs) < 2:
        raise InputError("--leave-one-out needs at least two pairs.")
    if steps is None and minutes is None:
        minutes = DEFAULT_MINUTES
    options: dict[str, Any] = {
        "data.train": str(data),
        "data.val": "none",
        "data.display": display,
        "data.space": input_space,
    }
    options |= {"licence": licence, "seed": seed, "steps": _UNTIL_TIME_IS_UP if steps is None else steps}
    changes = options | {"minutes": minutes} | dict(overrides or {})
    parse(override(load_config("guided"), changes))  # a wrong key must not wait for the calibration

    folder = _work_dir(work_dir, f"adapt_{output.stem}", resume, [*map(str, changes.items()), *exclude])
    job = _Job(changes, device, None if minutes is None else time.monotonic() + 60 * minutes)
    folds = min(len(pairs), MOST_FOLDS) * leave_one_out
    camera, rejected = job.fit(folder, list(exclude), remaining=1 + folds)
    pairs = [pair for pair in pairs if pair.name not in rejected]
    model = modelfile.read(WorkDir(folder / "training").model)
    model.info = replace(model.info, description=f"Adapted to {len(pairs)} pair{'s' * (len(pairs) > 1)}.")
    modelfile.save(model, output, half=True)

    held_out, scenes = [], _by_scene(pairs, found.scene) if leave_one_out else []
    if len(scenes) == 1:
        note("The usable pairs all show one scene, so none can be held out.")
    folds = min(len(scenes), folds) * (len(scenes) > 1)
    for number in range(folds):
        scene, fold = scenes[number * len(scenes) // folds], folder / f"fold_{number + 1}"
        names = [pair.name for pair in scene]
        note(f"Again without the scene of pair {names[0]} ({number + 1} of {folds}).")
        job.fit(fold, [*exclude, *rejected, *names], remaining=folds - number)
        held_out.append(score_held_out(fold / "training", scene[0], without(pairs, names), folder / "held_out", device))
    result = Adaptation(output, camera, report, rejected, held_out)
    write_report(report, output, pairs, rejected, held_out, folder, device)
    for text, _ in verdict(held_out):
        note(text)
    return result


def _by_scene(pairs: Sequence[Pair], clip_of: Callable[[str], str]) -> list[list[Pair]]:
    """Pairs that would give each other away: those of one clip, and those with one clean image."""
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        clip, picture = clip_of(pair.name), scene_fingerprint(pair.pixels()[1])
        groups[clip] = groups[picture] = groups.get(clip) or groups.get(picture) or []
        groups[clip].append(pair)
    return list({id(group): group for group in groups.values()}.values())


def _work_dir(path: PathLike | None, name: str, resume: bool, options: list[str]) -> Path:
    folder = WorkDir.latest(path, name) if resume else WorkDir.create(path, name).path
    record = folder / "adapt.json"
    if not resume:
        write_text(record, json.dumps(options))
    elif not record.is_file():
        raise InputError(f"There is nothing to resume in {folder}. Name the job's folder with --work-dir.")
    elif json.loads(record.read_bytes()) != options:
        raise InputError(f"The job in {folder} was started with other options. Repeat them, as {record} lists them.")
    return folder


@dataclass
class _Job:
    changes: dict[str, Any]
    device: torch.device
    deadline: float | None

    def fit(self, folder: Path, exclude: list[str], remaining: int) -> tuple[Path, dict[str, str]]:
        """Calibrate and train in ``folder``, in a ``remaining``-th of the time. What is done already is kept."""
        changes, started = self.changes, time.monotonic()
        camera, findings = folder / "camera.safetensors", folder / "rejected.json"
        if not findings.exists():
            note("Calibrating the camera.")
            camera.unlink(missing_ok=True)  # of a calibration that was cut short
            calibration = calibrate(
                changes["data.train"],
                camera,
                input_space=changes["data.space"],
                display=changes["data.display"],
                licence=changes["licence"],
                exclude=exclude,
                device=self.device,
            )
            write_text(findings, json.dumps(calibration.findings.rejected))
        rejected: dict[str, str] = json.loads(findings.read_bytes())

        run = WorkDir(folder / "training")
        if run.config.exists():
            finished = run.report.exists() or train(run.config, resume=True, device=self.device).result
        else:
            own = self._recipe(camera, remaining, started) | {"data.exclude": [*exclude, *rejected]}
            finished = train("guided", overrides=changes | own, work_dir=run.path, device=self.device).result
        if not finished:
            note("To finish the whole job, repeat the adapt command with --resume.")
            raise KeyboardInterrupt
        return camera, rejected

    def _recipe(self, camera: Path, remaining: int, started: float) -> dict[str, Any]:
        """The config's keys that depend on the camera and on the time that is left."""
        config, generator = override(load_config("guided"), self.changes), modelfile.read(camera)
        assert generator.frame_size
        multiple = RESTORERS.build(config["model"] | {"camera": generator}).multiple
        recipe: dict[str, Any] = {"model.camera.load": str(camera), "simulate.generator.load": str(camera)}
        recipe["crop_size"] = min(config["crop_size"], min(generator.frame_size) // multiple * multiple)
        if self.deadline is not None:
            share = (self.deadline - started) / remaining
            # Some is kept back for the report. A slow calibration must still leave some training.
            recipe["minutes"] = max(0.95 * share - (time.monotonic() - started), 0.2 * share, 1.0) / 60
            if self.device.type == "cpu":  # where a frame takes as long to simulate as several steps
                frames = 2e6 * (4 + 3 * recipe["minutes"]) / (generator.frame_size[0] * generator.frame_size[1])
                recipe["simulate.pool"] = max(2, min(config["simulate"]["pool"], round(frames)))
        return recipe
