"""Starting a new run in a work dir, and finding a stopped one again. Both lock the work dir until ``held`` closes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch

from udctoolbox.config import Config, import_custom, leaves, override, plain
from udctoolbox.core import modelfile
from udctoolbox.core.caches import weights_hash
from udctoolbox.core.component import Model, Space
from udctoolbox.core.console import note
from udctoolbox.core.migrations import RENAMED
from udctoolbox.data.pairs import declared_space
from udctoolbox.errors import InputError
from udctoolbox.training.batches import check_shares
from udctoolbox.training.datasets import ToneMapped, find_splits
from udctoolbox.training.hooks import check_hooks
from udctoolbox.training.loaded import gather, map_loaded
from udctoolbox.training.request import PATHS, Request, ineffective
from udctoolbox.training.session import run_session
from udctoolbox.training.settings import parse
from udctoolbox.training.setup import Setup, open_run, set_up
from udctoolbox.training.workdir import Record, WorkDir
from udctoolbox.zoo.loading import load

_RETUNED = {"simulate.refresh"}
"""Keys that differ between releases of a bundled config. A resumed run keeps its own values."""
_FREE_ON_RESUME = (
    *("steps", "minutes", "micro_batch", "validations", "checkpoint_minutes", "stop_after", "vis_backends"),
    *("custom_imports", "licence", "description", *PATHS),
)
"""Keys that do not change what the steps taken so far were, so that a resumed run may set them anew."""


def start(
    request: Request, held: ExitStack, device: torch.device, processes: int = 1, *, on_cpu: bool = False
) -> Setup:
    """Set up a new run. If that fails, nothing is left behind. ``on_cpu`` is for a run that other processes train."""
    config, demo, overrides = request.resolve(), request.demo, _storable(request.overrides)
    import_custom(config.get("custom_imports", []))
    settings = parse(config)
    check_shares(settings.batch_size, processes)
    check_hooks(settings)
    if demo and (request.is_option("data.train") or request.is_option("data.val")):
        raise InputError("--demo simulates its own data. Drop it, or drop --data and --val.")
    data = settings.data
    if settings.simulated_share == 1 and data.train and not (Path(data.train).exists() or demo):
        # The dataset that a bundled config names would only serve for validation.
        config["data"]["train"] = data.train = data.train if request.is_chosen("data.train") else None
    request.refuse(config, ineffective(settings, demo))
    if not demo:
        train, val = find_splits(settings)  # a missing dataset must not wait for a download
        if not request.is_chosen("data.space") and (space := declared_space(train + (val or []))) not in (
            None,
            data.space,
        ):
            note(f"The pairs declare that they are {space}, so that is the model's colour space.")
            data.space = overrides["data.space"] = cast(Space, space)
            config = override(config, {"data.space": space})
        config.pop("demo_data", None)

    def stand_in(key: str, entry: Config) -> Model:
        """A quick demo of the config that ``entry`` names as its ``base``, on this demo's camera."""
        note(f"First training a small model as {key}.")
        own = {name: config[name] for name in ("demo_data", "seed") if name in config} | entry
        own |= {"steps": min(entry["steps"], settings.steps), "validations": 1, "demo_data.val_pairs": 1}
        with ExitStack() as inner:
            path = inner.enter_context(TemporaryDirectory())
            trainer = run_session(start(Request(own.pop("base"), own, True, path), inner, device))
            if not trainer.finished:
                raise KeyboardInterrupt
            return modelfile.read(trainer.folder.model)

    folder = held.enter_context(WorkDir.claim(request.work_dir, request.name))
    try:
        recorded, models = gather(config, settings, folder, stand_in if demo else None)
        record = Record(recorded, overrides, demo)
        setup = set_up(folder, record, settings, models, torch.device("cpu") if on_cpu else device)
        request.refuse(config, _ineffective_once_built(setup))
        if not setup.splits.val and any(hook["type"] == "EarlyStoppingHook" for hook in settings.custom_hooks):
            raise InputError("EarlyStoppingHook cannot be used in a run without validation. Give pairs with --val.")
        folder.write_record(record)
    except BaseException:
        folder.clear()
        raise
    return setup


def _ineffective_once_built(setup: Setup) -> Iterator[tuple[str, str]]:
    if not any(isinstance(module, torch.nn.modules.batchnorm._BatchNorm) for module in setup.task.modules()):
        yield "schedule.frozen_bn", f"this {type(setup.task.model).__name__} has no BatchNorm."
    if isinstance(setup.simulation, ToneMapped):
        yield "simulate.own_scenes", "an HDR generator cannot take its scenes from tone-mapped pairs."


def resume(request: Request, held: ExitStack, device: torch.device) -> Setup:
    """Find a run, and refuse options that would make it another run. Those it was started with need no repeating."""
    path = request.work_dir
    if path is None and not isinstance(request.config, dict) and WorkDir(Path(request.config).parent).has_record():
        path = Path(request.config).parent
    folder = held.enter_context(WorkDir.claim(path, request.name, resume=True))
    record = folder.read_record()
    if request.demo and not record.demo:
        raise InputError(f"The run in {folder.path} is not a demo. Drop --demo.")
    stored = dict(leaves(record.config))
    wanted = dict(leaves(replace(request, overrides=record.overrides | request.overrides, demo=record.demo).resolve()))
    # A run that began when its bundled config trained another restorer keeps all that it inherited then.
    former = (stored.get("model.type"), wanted.get("model.type")) == ("Guided", "WholeFrameGuided")
    if record.format == 1 and (name := stored.get("model.type")) in RENAMED:
        former = wanted.get("model.type") == name
        if wanted.get("model.type") == RENAMED[name]:
            wanted["model.type"] = name
        note(f"This run began when {name} was the name of the network that is now {RENAMED[name]}. It trains that one.")
    for key in sorted(stored.keys() | wanted.keys()):
        before, now = stored.get(key), wanted.get(key)
        if key in _FREE_ON_RESUME or re.search(r"(^|\.)demo(_data)?\.", key) or (former and not request.is_chosen(key)):
            continue
        if key.endswith(".load"):
            if (now != before or request.is_option(key)) and _is_another_model(now, folder.copy_of(key[:-5])):
                raise InputError(f"The run in {folder.path} was started with another {key[:-5]}.")
        elif now != before and (key not in _RETUNED or request.is_option(key)):
            raise InputError(
                f"The run in {folder.path} has {key}={before!r}, not {now!r}. "
                "Resume it unchanged, or start a new run in another --work-dir."
            )
    changes = {key: wanted[key] for key in _FREE_ON_RESUME if key in wanted}
    for key in changes.keys() & PATHS:
        # A relative path meant another folder where the run was started. One that leads to data is checked like any.
        edited = key not in dict(leaves(record.overrides)) and request.is_chosen(key)
        if not (request.is_option(key) or (edited and (changes[key] in (None, "none") or Path(changes[key]).is_dir()))):
            del changes[key]
    if not request.is_option("stop_after") and wanted.get("stop_after") == stored.get("stop_after"):
        changes["stop_after"] = None  # it applied to the run that was stopped
    if changes["steps"] != stored["steps"]:
        note(f"The run had {stored['steps']} steps; from here on its schedules are those of {changes['steps']}.")
    folder.check_outputs()
    overrides = record.overrides | _storable(request.overrides)
    overrides.pop("stop_after", None)
    setup = open_run(folder, replace(record, config=override(record.config, changes), overrides=overrides), device)
    folder.write_record(setup.record)
    return setup


def _is_another_model(model: Any, copy: Path) -> bool:
    try:
        given = load(model)
    except InputError:  # it is gone, or is no model of ours; the run has its copy
        return False
    kept = modelfile.read(copy) if copy.exists() else None
    return kept is None or (given.config(), weights_hash(given)) != (kept.config(), weights_hash(kept))


def _storable(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides without the models in memory that they may hold; the work dir has its own copies of those."""
    named = {key: plain(value) for key, value in overrides.items()}
    named = map_loaded(named, lambda _, entry: entry | {"load": None})
    return {key: None if key.endswith(".load") else value for key, value in named.items()}
