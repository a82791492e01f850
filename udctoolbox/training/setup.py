"""From a config and options to a work dir that holds everything a run needs. All checks of the input happen here."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from udctoolbox.config import Config, find_config, import_custom, leaves, load_config, merge, override, plain
from udctoolbox.core import modelfile
from udctoolbox.core.component import Model
from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike
from udctoolbox.core.seeding import seeded
from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.stamps import model_stamp
from udctoolbox.generators.simulation import DEFAULT_SIZE, Simulation
from udctoolbox.registry import GENERATORS, check_arguments
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.datasets import Splits, ToneMapped, check_photos, find_splits, load_splits, write_demo_data
from udctoolbox.training.optimizers import build_optimizers
from udctoolbox.training.settings import Settings, parse
from udctoolbox.training.task import TASKS, Task
from udctoolbox.training.workdir import Recipe, WorkDir, map_sources
from udctoolbox.zoo.loading import load

# These do not change what the steps taken so far were, so a resumed run may set them anew.
_RETUNED = {"simulate.refresh"}
"""Keys that differ between releases of a bundled config. A resumed run keeps its own values."""
_FREE_ON_RESUME = (
    *("steps", "minutes", "micro_batch", "validations", "checkpoint_minutes", "stop_after", "vis_backends"),
    *("data.train", "data.val", "simulate.photos", "custom_imports", "licence", "description"),
)
SOURCE_OPTIONS = {"restorer": "task.restorer", "generator": "simulate.generator", "teacher": "task.teacher"}
"""The options of ``train`` that name a trained model, and the keys that they fill."""
_PATHS = ("data.train", "data.val", "simulate.photos")


@dataclass
class Parts:
    """A config, built."""

    settings: Settings
    task: Task
    simulation: Simulation | None


def build(config: Config, sources: Mapping[str, Model]) -> Parts:
    """Build the task and the simulation from a config whose sources are loaded. Every rank gets the same weights."""
    import_custom(config.get("custom_imports", []))
    settings = parse(config)
    for key, source in sources.items():
        if (space := source.info.input_space) != settings.data.space:
            raise InputError(
                f"{key} works on {space} images, but data.space is {settings.data.space}. Choose a model for "
                f"{settings.data.space} images or, if the pairs are {space}, --set data.space={space}."
            )
    with seeded(settings.seed, "weights"):
        task: Task = TASKS.build(settings.task, model=settings.model)
        simulation = None
        if settings.simulated_share:
            options = settings.simulate
            generator = GENERATORS.build(options.generator).eval()
            generator.info.input_space = settings.data.space
            size = options.frame_size or generator.frame_size or DEFAULT_SIZE
            simulation = Simulation(generator, options.photos, seed=settings.seed, size=size)
    for child in task.children():
        if child not in task.networks().values():
            child.requires_grad_(False)
    return Parts(settings, task, simulation)


def open_run(folder: WorkDir) -> tuple[Recipe, Parts, Splits]:
    """Build a work dir's run, with its data read and checked."""
    recipe = folder.read_recipe()
    import_custom(recipe.config.get("custom_imports", []))
    config, sources = folder.with_sources(recipe.config)
    parts = build(config, sources)
    settings = parts.settings
    if recipe.demo:
        settings.data = replace(settings.data, train=str(folder.demo_data), val=None, display=None)
    splits = load_splits(settings, folder.cache)
    for key, source in sources.items():
        if key in ("task.teacher", "task.restorer") and source.info.encoding != splits.encoding:
            raise InputError(f"{key} was trained on {source.info.encoding} images, but these are {splits.encoding}.")
    for channels in {pair.shape[2] for pair in splits.train + splits.val}:
        parts.task.check(channels, settings.crop_size)
    if parts.simulation:
        parts.simulation = _fit_simulation(parts.simulation, settings, splits)
        check_photos(parts.simulation, splits, folder.cache)

    seen = {pair.fingerprint for pair in splits.train}.union(*(s.info.training_data for s in sources.values()))
    terms = [settings.licence, *(source.info.licence for source in sources.values())]
    licence = "; ".join(dict.fromkeys(term for term in terms if term != "unspecified")) or "unspecified"
    parts.task.model.info = replace(
        parts.task.model.info,
        input_space=settings.data.space,
        input_range=(0.0, float(settings.data.peak)),
        encoding=splits.encoding,
        training_data=sorted(seen),
        licence=licence,
        description=settings.description,
    )
    return recipe, parts, splits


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
    config: PathLike | Config,
    overrides: dict[str, Any],
    demo: bool,
    work_dir: PathLike | None,
    run: Callable[[WorkDir], object],
) -> WorkDir:
    """Set up a new run. If that fails, nothing is left behind. ``run`` trains the models that a demo needs first."""
    resolved = resolve(config, overrides, demo)
    settings = parse(resolved)
    if demo and overrides.keys() & {"data.train", "data.val"}:
        raise InputError("--demo simulates its own data. Drop it, or drop --data and --val.")
    if not demo:
        find_splits(settings.data)
        resolved.pop("demo_data", None)
    _check_mmengine_types(settings)

    folder = WorkDir.create(work_dir, _name(config, demo))
    try:

        def keep(key: str, entry: dict[str, Any]) -> dict[str, Any]:
            stand_in = demo and entry["load"] is None and "demo" in entry
            model = _train_stand_in(key, entry["demo"], resolved, run) if stand_in else _load_source(key, entry)
            copy = modelfile.save(model, folder.source(key))
            named = isinstance(entry["load"], str) and not Path(entry["load"]).exists()
            return entry if named else entry | {"load": str(copy.resolve())}

        resolved = map_sources(resolved, keep)
        parts = build(*folder.with_sources(resolved))
        build_optimizers(parts.task, parts.settings, torch.device("cpu"))
        if demo:
            write_demo_data(parts.settings, folder.demo_data)
        folder.write_recipe(Recipe(resolved, _storable(overrides), demo))
        open_run(folder)
    except BaseException:
        folder.clear()
        raise
    return folder


def _train_stand_in(key: str, recipe: dict[str, Any], parent: Config, run: Callable[[WorkDir], object]) -> Model:
    """A quick demo of the config that ``recipe`` names as its ``base``, on the parent's camera."""
    note(f"First training a small model as {key}.")
    shared = {name: parent[name] for name in ("demo_data", "seed") if name in parent}
    own = {name: value for name, value in recipe.items() if name != "base"}
    overrides = shared | own | {"steps": min(own["steps"], parent["steps"]), "validations": 1, "demo_data.val_pairs": 1}
    with TemporaryDirectory() as path:
        run(folder := start(recipe["base"], overrides, True, path, run))
        if not folder.model.exists():
            raise KeyboardInterrupt
        return modelfile.read(folder.model)


def _load_source(key: str, entry: dict[str, Any]) -> Model:
    for name in entry.keys() - {"load", "demo"}:
        raise InputError(f"{key} loads a finished model, so {key}.{name} cannot be set.")
    if entry["load"] is None:
        options = {source: f"--{option} " for option, source in SOURCE_OPTIONS.items()}
        option = options.get(key, f"--set {key}.load=")
        raise InputError(f"This config needs a trained model as {key}. Name one with {option}MODEL, or try --demo.")
    return load(entry["load"])


def resume(config: PathLike | Config, overrides: dict[str, Any], demo: bool, work_dir: PathLike | None) -> WorkDir:
    """Find a run, and refuse options that would make it another run. Those it was started with need no repeating."""
    if work_dir is None and not isinstance(config, dict) and (Path(config).parent / "run.json").is_file():
        work_dir = Path(config).parent
    folder = WorkDir.existing(work_dir, _name(config, demo))
    recipe = folder.read_recipe()
    if demo and not recipe.demo:
        raise InputError(f"The run in {folder.path} is not a demo. Drop --demo.")
    stored = dict(leaves(recipe.config))
    wanted = dict(leaves(resolve(config, recipe.overrides | overrides, recipe.demo)))
    for key in sorted((stored.keys() | wanted.keys()) - (_RETUNED - dict(leaves(overrides)).keys())):
        ignored = key in _FREE_ON_RESUME or key.endswith(".load") or re.search(r"(^|\.)demo(_data)?\.", key)
        if not ignored and stored.get(key) != wanted.get(key):
            raise InputError(
                f"The run in {folder.path} has {key}={stored.get(key)!r}, not {wanted.get(key)!r}. "
                "Resume it unchanged, or start a new run in another --work-dir."
            )
    for key, source in leaves(overrides):
        if key.endswith(".load") and _is_another_model(source, folder.source(key.removesuffix(".load"))):
            raise InputError(f"The run in {folder.path} was started with another {key.removesuffix('.load')}.")
    # A path from the config file was relative to where the run was started.
    changes = {key: wanted[key] for key in _FREE_ON_RESUME if key in wanted and (key in overrides or key not in _PATHS)}
    if changes["steps"] != stored["steps"]:
        note(f"The run had {stored['steps']} steps; from here on its schedules are those of {changes['steps']}.")
    updated = override(recipe.config, changes | {"stop_after": overrides.get("stop_after")})
    _check_mmengine_types(parse(updated))
    folder.write_recipe(Recipe(updated, recipe.overrides | _storable(overrides), recipe.demo))
    try:
        prints = [pair.fingerprint for pair in open_run(folder)[2].train]
        if (checkpoint := load_checkpoint(folder.checkpoints)) and checkpoint["state"]["data"] != dataset_fingerprint(
            prints
        ):
            raise InputError(f"The training pairs are not those that the run in {folder.path} was started on.")
    except BaseException:
        folder.write_recipe(recipe)
        raise
    return folder


def _is_another_model(source: Any, copy: Path) -> bool:
    try:
        given = load(source)
    except InputError:  # it is gone, or is no model of ours; the run has its copy
        return False
    return not copy.exists() or model_stamp(given) != model_stamp(modelfile.read(copy))


def _name(config: PathLike | Config, demo: bool) -> str:
    return ("run" if isinstance(config, dict) else find_config(config).stem) + ("_demo" if demo else "")


def resolve(source: PathLike | Config, overrides: Mapping[str, Any], demo: bool) -> Config:
    """A config with its demo and the overrides applied, and with absolute paths."""
    config = plain(source) if isinstance(source, dict) else load_config(source)
    if demo:
        config = merge(config, config.get("demo", {}))
    config = override(config, overrides)
    paths = {key: value for key, value in leaves(config) if key in _PATHS and value not in (None, "none")}
    return override(config, {key: str(Path(str(path)).expanduser().absolute()) for key, path in paths.items()})


def _storable(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides without the models in memory that they may hold; the work dir has its own copies of those."""
    named = {key: plain(value) for key, value in overrides.items()}
    named = map_sources(named, lambda _, entry: entry | {"load": None})
    return {key: None if key.endswith(".load") else value for key, value in named.items()}


def _check_mmengine_types(settings: Settings) -> None:
    import mmengine.hooks
    import mmengine.visualization  # noqa: F401  (these fill the registries)
    from mmengine.registry import HOOKS, VISBACKENDS

    for registry, what, entries in (
        (HOOKS, "hook", settings.custom_hooks),
        (VISBACKENDS, "visualiser back end", settings.vis_backends),
    ):
        for entry in entries:
            if (kind := str(entry.get("type"))) not in registry.module_dict:
                raise unknown(what, kind, registry.module_dict)
            given = {key: value for key, value in entry.items() if key not in ("type", "priority")}
            check_arguments(
                registry.module_dict[kind], given | ({"save_dir": ""} if registry is VISBACKENDS else {}), kind
            )
            if kind == "TensorboardVisBackend" and not find_spec("tensorboard"):
                raise InputError("TensorBoard is not installed. Run: pip install tensorboard")
