"""Building a run from its record: the task, its optimisers and its data, each checked against the others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.optim import Optimizer

from udctoolbox.camera.model import Camera
from udctoolbox.config import import_custom
from udctoolbox.core import modelfile
from udctoolbox.core.component import Model, training_data
from udctoolbox.core.devices import move
from udctoolbox.core.migrations import rename_networks
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import DEFAULT_SIZE, Simulation
from udctoolbox.registry import GENERATORS
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.datasets import Splits, ToneMapped, fit_scenes, load_splits, write_demo_data
from udctoolbox.training.hooks import check_vis_backends
from udctoolbox.training.loaded import load_entries, map_loaded
from udctoolbox.training.optimizers import build_optimizers
from udctoolbox.training.settings import Settings, parse
from udctoolbox.training.task import TASKS, Task
from udctoolbox.training.workdir import Record, WorkDir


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
    return set_up(folder, record, parse(rename_networks(record.config, record.format)), models, device)


def set_up(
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
    splits = load_splits(settings, folder.cache, grey=getattr(task.model, "channels", 3) == 1)
    channels = {pair.shape[2] for pair in splits.train + splits.val}
    if simulation:
        simulation.generator.to(device)
        simulation = fit_simulation(simulation, settings, splits)
        if 1 in channels:
            raise InputError("Simulated frames are never grey. Train with channels=3, which reads grey pairs as RGB.")
        scenes = fit_scenes(simulation, splits, folder.cache)
        if simulation.own_share < 1 and len(channels := channels | scenes) > 1:
            kind = "The photos have" if simulation.photos else "Procedural scenes are RGB, with"
            raise InputError(f"{kind} {max(scenes)} channels, unlike these pairs. Give scenes like them with --photos.")
    for count in channels:
        task.check(count, settings.crop_size)
    for key, model in models.items():
        if key in ("task.teacher", "task.restorer") and model.info.encoding != splits.encoding:
            raise InputError(f"{key} was trained on {model.info.encoding} images, but these are {splits.encoding}.")
    if checkpoint := load_checkpoint(folder.checkpoints):
        state = checkpoint["state"]  # one of format 1 knows only the training pairs
        changed = ["training pairs"] * (state["data"] != splits.fingerprint)
        changed += [what for what, now in splits.contents().items() if state.get("contents", {}).get(what, now) != now]
        if changed:
            raise InputError(
                f"The {changed[0]} are not those that the run in {folder.path} was started on. "
                "Put them back, or start a new run in another --work-dir."
            )

    seen = {known for pair in splits.train for known in (pair.fingerprint, pair.origin) if known}
    seen.update(*map(training_data, models.values()))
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


def fit_simulation(simulation: Simulation, settings: Settings, splits: Splits) -> Simulation:
    """The simulation, made to give what the real pairs hold."""
    assert simulation.size
    if min(simulation.size) < settings.crop_size:
        raise InputError(f"Simulated frames of {simulation.size} are less than crop_size. Set simulate.frame_size.")
    options = settings.simulate
    if (options.lamps or options.exposure or options.binned) and not isinstance(simulation.generator, Camera):
        raise InputError("simulate.lamps, .exposure and .binned need a calibrated camera as the generator, or 0.")
    simulation.lamps, simulation.exposure = options.lamps, options.exposure
    simulation.jpeg, simulation.binned, simulation.vivid = options.jpeg, options.binned, options.vivid
    if (peak := simulation.generator.info.input_range[1]) <= settings.data.peak:
        simulation.own_scenes, simulation.own_share = [p.clean for p in splits.train], settings.simulate.own_scenes
        return simulation
    if not (settings.data.train or splits.val or settings.data.encoding) and settings.data.peak == 1:
        splits.encoding = "hdr"  # with no pairs, the generator decides
    if splits.encoding != "hdr":
        raise InputError(f"The generator makes HDR values up to {peak:g}, but these pairs are not HDR.")
    return ToneMapped(simulation.generator, settings.simulate.photos, seed=settings.seed, size=simulation.size)
