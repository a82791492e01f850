"""``udctool adapt``: from a few pairs, or from a camera, to a restorer for that camera."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from udctoolbox.calibration.camera import of_one_size
from udctoolbox.camera.model import Camera
from udctoolbox.config import Config, load_config, override
from udctoolbox.core import modelfile
from udctoolbox.core.caches import weights_hash
from udctoolbox.core.component import Model
from udctoolbox.core.console import note
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, check_output, sha256, write_text
from udctoolbox.core.host import keeping_environment
from udctoolbox.data.alignment import align_pairs
from udctoolbox.data.layouts import TRAINING, require_set
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair, fingerprint, scene_fingerprint, without
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.io.colour import check_space
from udctoolbox.io.images import list_images
from udctoolbox.training.launch import train
from udctoolbox.training.settings import parse
from udctoolbox.training.workdir import WorkDir
from udctoolbox.workflows.aligning import write_aligned
from udctoolbox.workflows.calibration import calibrate
from udctoolbox.workflows.held_out import HeldOut, Outcome, score_pair, simulated_pairs
from udctoolbox.zoo.index import cards
from udctoolbox.zoo.loading import ModelLike, load_as

DEFAULT_MINUTES = 10.0
MOST_FOLDS = 4
HOLD_OUT_FROM, _MOST_HELD_OUT, _CHECKED_PAIRS = 8, 8, 4
_UNTIL_TIME_IS_UP = 10**8  # steps
_REUSE = 4  # how often each simulated pixel is trained on, which keeps simulating to about a quarter of the time
_OVERVIEW_REUSE = 32  # if each frame's overview is trained on more often than this, the overview learns more slowly
_POOL_PIXELS = 30e6  # of the simulated frames in memory: about 1.2 GB


@dataclass(frozen=True)
class Adaptation:
    """What ``adapt`` made."""

    model: Path
    camera: Path
    report: Path
    rejected: dict[str, str]
    """Why each of these pairs was not used."""
    held_out: list[HeldOut]
    """Scores of pairs under models that were made without them. With no real pairs, these are simulated."""


@keeping_environment()
def adapt(
    data: ModelLike,
    output: PathLike,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    leave_one_out: bool = False,
    hold_out: bool = True,
    photos: PathLike | None = None,
    exclude: Sequence[str] = (),
    input_space: str | None = None,
    display: str | None = None,
    licence: str = "unspecified",
    seed: int = 0,
    work_dir: PathLike | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: Device = None,
) -> Adaptation:
    """Make a restorer for the camera of the pairs in ``data``: align, calibrate, simulate, fine-tune and check.

    ``data`` may also be a camera, and then only simulated frames are trained on. ``photos`` gives further scenes.
    ``minutes``, by default 10, is for the whole job. ``steps``, for each training, makes the result repeatable.
    From eight scenes, ``hold_out`` keeps a tenth of them to score the model on. ``leave_one_out`` instead does it all
    again without each of up to four scenes. A model that is worse than its input is an ``InputError``, and no output.
    """
    started = time.monotonic()
    if input_space:
        check_space(input_space)
    output, device = check_output(output, ".safetensors", new=not resume, by="adapt"), pick_device(device)
    report = check_output(output.with_suffix(".html"), ".html", by="adapt")
    if fixed := [key for key in overrides or {} if key.partition(".")[0] == "data"]:
        raise InputError(f"adapt sets {fixed[0]} itself. Use --exclude, --display and --input-space.")
    if photos is not None and not Path(photos).is_dir():
        raise InputError(f"There is no folder of photos {photos}.")
    camera = _as_camera(data)
    if camera and (leave_one_out or exclude or display or input_space not in (None, camera.info.input_space)):
        raise InputError("--leave-one-out, --exclude, --display and --input-space are for pairs, not for a camera.")
    if steps is None and minutes is None:
        minutes = DEFAULT_MINUTES
    shared = {"licence": licence, "seed": seed, "steps": _UNTIL_TIME_IS_UP if steps is None else steps}
    changes = (
        shared | {"minutes": minutes} | ({"simulate.photos": str(photos)} if photos else {}) | dict(overrides or {})
    )
    parse(override(load_config("guided"), changes))  # a wrong key must not wait for the calibration

    job = _Job(changes, device, None if minutes is None else started + 60 * minutes, input_space, display)
    pairs: list[Pair] = []
    if not camera:
        job.data = Path(data)  # type: ignore[arg-type]
        found = require_set(job.data, TRAINING, display)
        pairs = without(found.pairs(encoding=found.encoding()), exclude)
        if leave_one_out and len(pairs) < 2:
            raise InputError("--leave-one-out needs at least two pairs.")
    source = {"data.train": job.data and str(data), "data.val": "none", "data.display": display}
    options = [*map(str, (source | {"data.space": input_space or "linear"} | changes).items()), *exclude]

    with WorkDir.claim(work_dir, f"adapt_{output.stem}", resume=resume, record="adapt.json") as claimed:
        folder = claimed.path
        _remember(folder / "adapt.json", options + ["no hold-out"] * (not hold_out), "with other options. Repeat them")
        if camera:
            outcome = _from_camera(job, camera, folder)
        else:
            files = {half.file for pair in pairs for half in (pair.degraded, pair.clean, pair.mask) if half}
            _remember(folder / "pairs.json", sorted(sha256(f) for f in files if f), "on other pairs. Put them back")
            outcome = _from_pairs(job, pairs, found.scene, list(exclude), folder, leave_one_out, hold_out)
        outcome.write_report(report, output.name, folder, device)
        if failure := outcome.failure():
            raise InputError(f"{failure} So {output} was not written. See {report}.")
        modelfile.save(outcome.model, output, half=True, by="adapt")
    for text, _ in outcome.verdict():
        note(text)
    return Adaptation(output, folder / "camera.safetensors", report, outcome.rejected, outcome.held_out)


def _as_camera(data: ModelLike) -> Camera | None:
    if isinstance(data, Generator) or Path(data).is_file() or (not Path(data).exists() and str(data) in cards()):  # type: ignore[arg-type]
        return Camera.of(load_as(Generator, data))
    return None


def _remember(record: Path, facts: list[str], complaint: str) -> None:
    """Write what a job was started with or, when it is resumed, refuse anything else."""
    if not record.exists():
        write_text(record, json.dumps(facts))
    elif json.loads(record.read_bytes()) != facts:
        raise InputError(f"The job in {record.parent} was started {complaint}, or drop --resume. See {record}.")


def _from_camera(job: "_Job", camera: Camera, folder: Path) -> Outcome:
    if not (file := folder / "camera.safetensors").exists():
        modelfile.save(camera, file)
    _remember(folder / "pairs.json", [weights_hash(camera)], "from another camera. Name that one")
    model = job.train(folder, [], 0, remaining=1, started=time.monotonic())
    model.info = replace(model.info, description="Adapted to a camera, on simulated frames alone.")
    pairs = simulated_pairs(camera, job.changes.get("simulate.photos"))
    scores = [score_pair(model, pair, [], folder / "held_out", job.device) for pair in pairs]
    return Outcome(model, [], pairs, held_out=scores)


def _from_pairs(
    job: "_Job",
    pairs: list[Pair],
    clip_of: Callable[[str], str],
    exclude: list[str],
    folder: Path,
    leave_one_out: bool,
    hold_out: bool,
) -> Outcome:
    aligned = align_pairs(pairs, space=job.space)
    rejected = dict(aligned.rejected)
    pairs = of_one_size(aligned.pairs, rejected)
    aligned = replace(aligned, pairs=pairs, rejected=rejected)
    for name, reason in rejected.items():
        note(f"Pair {name} is not used: {reason}.")
    exclude += list(rejected)
    if aligned.changed:
        note(f"Aligned the clean halves of {len(aligned.changed)} of the {len(pairs)} pairs, in {folder / 'pairs'}.")
        if not (folder / "training").exists():
            write_aligned(aligned, folder / "pairs")
        if (folder / "pairs").exists():
            job.data, job.display, exclude = folder / "pairs", None, []

    scenes = _by_scene(pairs, clip_of)
    folds = _spaced(scenes, MOST_FOLDS) if leave_one_out and len(scenes) > 1 else []
    if leave_one_out and not folds:
        note("The usable pairs all show one scene, so none can be held out.")
    held: list[list[Pair]] = []
    if hold_out and not leave_one_out and len(scenes) >= HOLD_OUT_FROM:
        held = _spaced(scenes, min(max(2, len(scenes) // 10), _MOST_HELD_OUT))
        note(f"Holding out the scenes of {', '.join(scene[0].name for scene in held)}; --no-hold-out trains on all.")
    _refuse_among_photos([pair for scene in held + folds for pair in scene], job.changes.get("simulate.photos"))
    names = [pair.name for scene in held for pair in scene]
    model, unfitted = job.fit(folder, exclude + names, len(pairs) - len(names), remaining=1 + len(folds))
    rejected |= unfitted
    held = [scene for scene in held if not _has_seen(model, scene[0])]  # a resumed job may have held out others
    unused = {*unfitted, *(pair.name for scene in held for pair in scene)}
    trained = [pair for pair in pairs if pair.name not in unused]
    model.info = replace(model.info, description=f"Adapted to {len(trained)} pair{'s' * (len(trained) > 1)}.")

    def score(model: Any, pair: Pair, others: Sequence[Pair]) -> HeldOut:
        return score_pair(model, pair, others, folder / "held_out", job.device)

    scores = [score(model, scene[0], trained) for scene in held]
    for number, scene in enumerate(folds):
        if (names := [pair.name for pair in scene if pair.name not in unfitted]) and len(names) < len(trained):
            note(f"Again without the scene of pair {names[0]} ({number + 1} of {len(folds)}).")
            others, left_out = without(trained, names), [*exclude, *unfitted, *names]
            other, _ = job.fit(folder / f"fold_{number + 1}", left_out, len(others), len(folds) - number)
            scores += [] if _has_seen(other, scene[0]) else [score(other, scene[0], others)]
    seen = [score_pair(model, pair, [], None, job.device) for pair in _spaced(trained, _CHECKED_PAIRS)]
    return Outcome(model, trained, pairs, rejected, scores, seen, leave_one_out)


def _has_seen(model: Model, pair: Pair) -> bool:
    return bool({fingerprint(*pair.pixels()), *(pair.origin or ())[:1]}.intersection(model.info.training_data))


def _scene_of(pair: Pair) -> str:
    return pair.origin[1] if pair.origin else scene_fingerprint(pair.pixels()[1])


def _refuse_among_photos(scored: list[Pair], photos: PathLike | None) -> None:
    scenes = {_scene_of(pair): pair.name for pair in scored}
    for path in list_images(photos) if photos and scenes else ():
        if name := scenes.get(scene_fingerprint(LazyImage.of_file(path).pixels(math.inf))):
            raise InputError(
                f"{path} is the clean half of the held-out pair {name}. Remove it from --photos: the clean halves of "
                "the training pairs are used as scenes anyway."
            )


def _spaced(items: list[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[(2 * step + 1) * len(items) // (2 * count)] for step in range(count)]


def _by_scene(pairs: Sequence[Pair], clip_of: Callable[[str], str]) -> list[list[Pair]]:
    """Pairs that would give each other away: those of one clip, and those with one clean image."""
    groups: dict[str, list[Pair]] = {}
    for pair in pairs:
        clip, picture = clip_of(pair.name), _scene_of(pair)
        groups[clip] = groups[picture] = groups.get(clip) or groups.get(picture) or []
        groups[clip].append(pair)
    return list({id(group): group for group in groups.values()}.values())


@dataclass
class _Job:
    changes: dict[str, Any]
    device: torch.device
    deadline: float | None
    space: str | None
    display: str | None
    data: Path | None = field(default=None, init=False)

    def fit(self, folder: Path, exclude: list[str], count: int, remaining: int) -> tuple[Any, dict[str, str]]:
        """Calibrate and train on ``count`` pairs, in a ``remaining``-th of the time. What is done already is kept."""
        started, camera, findings = time.monotonic(), folder / "camera.safetensors", folder / "rejected.json"
        if not findings.exists():
            assert self.data
            note("Calibrating the camera.")
            camera.unlink(missing_ok=True)  # of a calibration that was cut short
            options: dict[str, Any] = dict(
                input_space=self.space, display=self.display, licence=self.changes["licence"]
            )
            calibration = calibrate(self.data, camera, exclude=exclude, align=False, device=self.device, **options)
            write_text(findings, json.dumps(calibration.findings.rejected))
        rejected: dict[str, str] = json.loads(findings.read_bytes())
        return self.train(folder, [*exclude, *rejected], count - len(rejected), remaining, started), rejected

    def train(self, folder: Path, exclude: list[str], count: int, remaining: int, started: float) -> Any:
        run, file = WorkDir(folder / "training"), folder / "camera.safetensors"
        camera = load_as(Camera, file)
        self.space = camera.info.input_space  # later calibrations must agree with the first
        if run.has_record():
            finished = run.report.exists() or train(run.config, resume=True, device=self.device).result
        else:
            changes: dict[str, Any] = {"model.camera.load": str(file), "simulate.generator.load": str(file)}
            changes |= {"data.val": "none", "data.space": self.space, "data.train": self.data and str(self.data)}
            changes |= (
                {"data.display": self.display, "data.exclude": exclude}
                if self.data
                else {"data.encoding": camera.info.encoding}
            )
            config = override(load_config("guided"), self.changes)
            changes |= _recipe(config, camera, count, self.changes.get("simulate.ratio")) | self.changes
            changes["crop_size"] = min(config["crop_size"], min(camera.frame_size) // 16 * 16)
            if self.deadline is not None:
                share = (self.deadline - started) / remaining
                # Some is kept back for the checks and the report. A slow calibration must still leave some training.
                left = 0.97 * share - (time.monotonic() - started) - 2e-6 * math.prod(camera.frame_size) * min(count, 4)
                changes["minutes"] = max(left - 5, 0.2 * share, 1.0) / 60
            if run.path.exists():  # it was stopped while it read its pairs
                run.clear()
            finished = train("guided", overrides=changes, work_dir=run.path, device=self.device).result
        if not finished:
            note("To finish the whole job, repeat the adapt command with --resume.")
            raise KeyboardInterrupt
        return modelfile.read(run.model)


def _recipe(config: Config, camera: Camera, pairs: int, ratio: float | None) -> dict[str, Any]:
    """The keys that follow from the camera's frames and from the number of real pairs."""
    pixels, simulate = math.prod(camera.frame_size), config["simulate"]
    batch_pixels = config["batch_size"] * min(config["crop_size"], *camera.frame_size) ** 2
    if ratio is None:  # real pairs are a fifth of each batch if there are two, and three fifths from nineteen up
        ratio = 1 - min(0.6, 0.14 * math.sqrt(pairs))
    if ratio == 0:
        return {}
    only_own = camera.optics.channels != 3 and not simulate.get("photos")  # procedural scenes are RGB
    refresh = max(1, round(_REUSE * pixels / batch_pixels))
    overview_rate = min(1.0, _OVERVIEW_REUSE / (config["batch_size"] * refresh)) ** 1.5
    return ({"task.overview_rate": overview_rate} if "overview_rate" in config["task"] else {}) | {
        "simulate.ratio": ratio,
        "simulate.own_scenes": 0.0 if ratio == 1 else 1.0 if only_own else simulate["own_scenes"],
        "simulate.pool": max(3, min(64, round(_POOL_PIXELS / pixels))),
        "simulate.refresh": refresh,
    }
