"""From a config and options to a work dir that holds everything a run needs. All checks of the input happen here."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.optim import Optimizer

from udctoolbox.config import Config, find_config, import_custom, leaves, load_config, merge, override, plain
from udctoolbox.core import modelfile
from udctoolbox.core.caches import weights_hash
from udctoolbox.core.component import Model
from udctoolbox.core.console import note
from udctoolbox.core.devices import move
from udctoolbox.core.files import PathLike
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import DEFAULT_SIZE, Simulation
from udctoolbox.registry import GENERATORS
from udctoolbox.training.batches import check_shares
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.datasets import Splits, ToneMapped, check_photos, find_splits, load_splits, write_demo_data
from udctoolbox.training.hooks import check_hooks, check_vis_backends
from udctoolbox.training.loaded import gather, load_entries, map_loaded
from udctoolbox.training.optimizers import build_optimizers
from udctoolbox.training.settings import Settings, parse
from udctoolbox.training.task import TASKS, Task
from udctoolbox.training.workdir import Record, WorkDir
from udctoolbox.zoo.loading import load

_RETUNED = {"simulate.refresh"}
"""Keys that differ between releases of a bundled config. A resumed run keeps its own values."""
_FREE_ON_RESUME = (
    *("steps", "minutes", "micro_batch", "validations", "checkpoint_minutes", "stop_after", "vis_backends"),
    *("data.train", "data.val", "simulate.photos", "custom_imports", "licence", "description"),
)
"""Keys that do not change what the steps taken so far were, so that a resumed run may set them anew."""
_PATHS = ("data.train", "data.val", "simulate.photos")


@dataclass
class Setup:
    """A run that is built on its device, with its data read and checked."""

    folder: WorkDir
    record: Record
    settings: Settings
    device: torch.device
    task: Task
    optimizers: dict[str, Optimizer]
    simulation: Simulation | None
    splits: Splits
    checkpoint: dict[str, Any] | None


def build(settings: Settings, models: Mapping[str, Model]) -> tuple[Task, Simulation | None]:
    """Build the task and the simulation around the loaded ``models``. Every rank gets the same weights."""

    def loaded(key: str, value: Any) -> Any:
        return map_loaded(value, lambda inner, _: models[inner], key)

    with seeded(settings.seed, "weights"):
        task: Task = TASKS.build(loaded("task", settings.task), model=loaded("model", settings.model))
        simulation = None
        if settings.simulated_share:
            options = settings.simulate
            generator = GENERATORS.build(loaded("simulate.generator", options.generator)).eval()
            generator.info.input_space = settings.data.space
            size = options.frame_size or generator.frame_size or DEFAULT_SIZE
            simulation = Simulation(generator, options.photos, seed=settings.seed, size=size)
    for child in task.children():
        if child not in task.networks().values():
            child.requires_grad_(False)
    return task, simulation


def open_run(folder: WorkDir, record: Record, device: torch.device) -> Setup:
    """Set up a run from the record and the models in its work dir."""
    import_custom(record.config.get("custom_imports", []))
    models = {key: modelfile.read(folder.copy_of(key)) for key in load_entries(record.config)}
    return _set_up(folder, record, parse(record.config), models, device)


def _set_up(
    folder: WorkDir, record: Record, settings: Settings, models: Mapping[str, Model], device: torch.device
) -> Setup:
    check_vis_backends(settings)
    for key, model in models.items():
        if (space := model.info.input_space) != settings.data.space:
            raise InputError(
                f"{key} works on {space} images, but data.space is {settings.data.space}. Choose a model for "
                f"{settings.data.space} images or, if the pairs are {space}, --set data.space={space}."
            )
    task, simulation = build(settings, models)
    optimizers = build_optimizers(move(task, device), settings, device)
    if record.demo:
        settings.data = replace(settings.data, train=str(folder.demo_data), val=None, display=None)
        if not folder.has_record():
            write_demo_data(settings, models.get("demo_data.camera"), folder.demo_data)
    splits = load_splits(settings, folder.cache)
    for key, model in models.items():
        if key in ("task.teacher", "task.restorer") and model.info.encoding != splits.encoding:
            raise InputError(f"{key} was trained on {model.info.encoding} images, but these are {splits.encoding}.")
    for channels in {pair.shape[2] for pair in splits.train + splits.val}:
        task.check(channels, settings.crop_size)
    if simulation:
        simulation = _fit_simulation(simulation, settings, splits)
        check_photos(simulation, splits, folder.cache)
        simulation.generator.to(device)
    if (checkpoint := load_checkpoint(folder.checkpoints)) and checkpoint["state"]["data"] != splits.fingerprint:
        raise InputError(f"The training pairs are not those that the run in {folder.path} was started on.")

    seen = {pair.fingerprint for pair in splits.train}.union(*(m.info.training_data for m in models.values()))
    terms = [settings.licence, *(model.info.licence for model in models.values())]
    task.model.info = replace(
        task.model.info,
        input_space=settings.data.space,
        input_range=(0.0, float(settings.data.peak)),
        encoding=splits.encoding,
        training_data=sorted(seen),
        licence="; ".join(dict.fromkeys(term for term in terms if term != "unspecified")) or "unspecified",
        description=settings.description,
    )
    return Setup(folder, record, settings, device, task, optimizers, simulation, splits, checkpoint)


def _fit_simulation(simulation: Simulation, settings: Settings, splits: Splits) -> Simulation:
    """The simulation, made to give what the real pairs hold."""
    assert simulation.size
    if min(simulation.size) < settings.crop_size:
        raise InputError(f"Simulated frames of {simulation.size} are less than crop_size. Set simulate.frame_size.")
    if not simulation.photos and any(pair.shape[2] != 3 for pair in splits.train + splits.val):
        raise InputError("Procedural scenes are RGB, and these pairs are not. Give scenes like them with --photos.")
    if (peak := simulation.generator.info.input_range[1]) <= settings.data.peak:
        simulation.own_scenes, simulation.own_share = [p.clean for p in splits.train], settings.simulate.own_scenes
        return simulation
    if splits.encoding != "hdr":
        raise InputError(f"The generator makes HDR values up to {peak:g}, but these pairs are not HDR.")
    return ToneMapped(simulation.generator, settings.simulate.photos, seed=settings.seed, size=simulation.size)


def start(
    given: PathLike | Config,
    overrides: dict[str, Any],
    demo: bool,
    work_dir: PathLike | None,
    device: torch.device,
    run: Callable[[Setup], object],
    processes: int = 1,
) -> Setup:
    """Set up a new run. If that fails, nothing is left behind. ``run`` trains the models that a demo needs first."""
    config = resolve(given, overrides, demo)
    import_custom(config.get("custom_imports", []))
    settings = parse(config)
    check_shares(settings.batch_size, processes)
    check_hooks(settings)
    if demo and overrides.keys() & {"data.train", "data.val"}:
        raise InputError("--demo simulates its own data. Drop it, or drop --data and --val.")
    if not demo:
        find_splits(settings.data)  # a missing dataset must not wait for a download
        config.pop("demo_data", None)

    def stand_in(key: str, entry: Config) -> Model:
        """A quick demo of the config that ``entry`` names as its ``base``, on this demo's camera."""
        note(f"First training a small model as {key}.")
        own = {name: config[name] for name in ("demo_data", "seed") if name in config} | entry
        own |= {"steps": min(entry["steps"], settings.steps), "validations": 1, "demo_data.val_pairs": 1}
        with TemporaryDirectory() as path:
            run(setup := start(own.pop("base"), own, True, path, device, run))
            if not setup.folder.model.exists():
                raise KeyboardInterrupt
            return modelfile.read(setup.folder.model)

    folder = WorkDir.create(work_dir, _name(given, demo))
    try:
        recorded, models = gather(config, settings, folder, stand_in if demo else None)
        setup = _set_up(folder, Record(recorded, _storable(overrides), demo), settings, models, device)
        if not setup.splits.val and any(hook["type"] == "EarlyStoppingHook" for hook in settings.custom_hooks):
            raise InputError("EarlyStoppingHook cannot be used in a run without validation. Give pairs with --val.")
        folder.write_record(setup.record)
    except BaseException:
        folder.clear()
        raise
    return setup


def resume(
    config: PathLike | Config, overrides: dict[str, Any], demo: bool, work_dir: PathLike | None, device: torch.device
) -> Setup:
    """Find a run, and refuse options that would make it another run. Those it was started with need no repeating."""
    if work_dir is None and not isinstance(config, dict) and (Path(config).parent / "run.json").is_file():
        work_dir = Path(config).parent
    folder = WorkDir.existing(work_dir, _name(config, demo))
    record = folder.read_record()
    if demo and not record.demo:
        raise InputError(f"The run in {folder.path} is not a demo. Drop --demo.")
    stored = dict(leaves(record.config))
    wanted = dict(leaves(resolve(config, record.overrides | overrides, record.demo)))
    for key in sorted((stored.keys() | wanted.keys()) - (_RETUNED - dict(leaves(overrides)).keys())):
        ignored = key in _FREE_ON_RESUME or key.endswith(".load") or re.search(r"(^|\.)demo(_data)?\.", key)
        if not ignored and stored.get(key) != wanted.get(key):
            raise InputError(
                f"The run in {folder.path} has {key}={stored.get(key)!r}, not {wanted.get(key)!r}. "
                "Resume it unchanged, or start a new run in another --work-dir."
            )
    for key, model in leaves(overrides):
        if key.endswith(".load") and _is_another_model(model, folder.copy_of(key.removesuffix(".load"))):
            raise InputError(f"The run in {folder.path} was started with another {key.removesuffix('.load')}.")
    # A path from the config file was relative to where the run was started.
    changes = {key: wanted[key] for key in _FREE_ON_RESUME if key in wanted and (key in overrides or key not in _PATHS)}
    if changes["steps"] != stored["steps"]:
        note(f"The run had {stored['steps']} steps; from here on its schedules are those of {changes['steps']}.")
    updated = override(record.config, changes | {"stop_after": overrides.get("stop_after")})
    setup = open_run(folder, Record(updated, record.overrides | _storable(overrides), record.demo), device)
    folder.write_record(setup.record)
    return setup


def _is_another_model(model: Any, copy: Path) -> bool:
    try:
        given = load(model)
    except InputError:  # it is gone, or is no model of ours; the run has its copy
        return False
    kept = modelfile.read(copy) if copy.exists() else None
    return kept is None or (given.config(), weights_hash(given)) != (kept.config(), weights_hash(kept))


def _name(config: PathLike | Config, demo: bool) -> str:
    return ("run" if isinstance(config, dict) else find_config(config).stem) + ("_demo" if demo else "")


def resolve(given: PathLike | Config, overrides: Mapping[str, Any], demo: bool) -> Config:
    """A config with its demo and the overrides applied, and with absolute paths."""
    config = plain(given) if isinstance(given, dict) else load_config(given)
    if demo:
        config = merge(config, config.get("demo", {}))
    config = map_loaded(override(config, overrides), lambda _, entry: entry)
    paths = {key: value for key, value in leaves(config) if key in _PATHS and value not in (None, "none")}
    return override(config, {key: str(Path(str(path)).expanduser().absolute()) for key, path in paths.items()})


def _storable(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides without the models in memory that they may hold; the work dir has its own copies of those."""
    named = {key: plain(value) for key, value in overrides.items()}
    named = map_loaded(named, lambda _, entry: entry | {"load": None})
    return {key: None if key.endswith(".load") else value for key, value in named.items()}
