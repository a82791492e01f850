"""What the caller of ``train`` asked for, and which of those settings would have no effect."""

import runpy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from udctoolbox.config import Config, bundled_configs, find_config, leaves, load_config, merge, override, plain
from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError
from udctoolbox.training.loaded import map_loaded
from udctoolbox.training.settings import Settings

PATHS = ("data.train", "data.val", "simulate.photos")
_DORMANT = ("simulate.pool", "simulate.refresh", "validations", "micro_batch", "schedule.frozen_bn", "data.display")
_DORMANT_GROUPS = ("demo.", "demo_data.", "task.")
"""A config may hold these, and the keys above, for the runs in which they apply. As options they must apply."""


@dataclass(frozen=True)
class Request:
    """A config, as a path, a bundled name or a dict, and the options that go with it."""

    config: PathLike | Config
    overrides: dict[str, Any]
    demo: bool = False
    work_dir: PathLike | None = None
    plugins: Sequence[str] = ()

    @property
    def name(self) -> str:
        return ("run" if isinstance(self.config, dict) else find_config(self.config).stem) + "_demo" * self.demo

    def resolve(self) -> Config:
        """The config with its demo and the overrides applied, and with absolute paths."""
        config = plain(self.config) if isinstance(self.config, dict) else load_config(self.config)
        if self.demo:
            config = merge(config, config.get("demo", {}))
        config = map_loaded(override(config, self.overrides), lambda _, entry: entry)
        if self.plugins:
            config["custom_imports"] = list(dict.fromkeys([*config.get("custom_imports", []), *self.plugins]))
        paths = {key: value for key, value in leaves(config) if key in PATHS and value not in (None, "none")}
        return override(config, {key: str(Path(str(path)).expanduser().absolute()) for key, path in paths.items()})

    def is_option(self, key: str) -> bool:
        return key in dict(leaves(self.overrides))

    def is_chosen(self, key: str) -> bool:
        """Whether the user set ``key``, as an option or in their own config, and did not just inherit it."""
        return self.is_option(key) or key in self._own_keys

    @cached_property
    def _own_keys(self) -> set[str]:
        if isinstance(own := self.config, dict):
            return set(dict(leaves(own)))
        if (path := find_config(own)) in {bundled.resolve() for bundled in bundled_configs().values()}:
            return set()
        return set(dict(leaves({key: value for key, value in runpy.run_path(str(path)).items() if key[0] != "_"})))

    def refuse(self, config: Config, ineffective: Iterator[tuple[str, str]]) -> None:
        """Refuse the first of these keys, or groups of keys that end in a dot, that the user turned on."""
        for pattern, reason in ineffective:
            for key, value in leaves(config):
                matches = key.startswith(pattern) if pattern.endswith(".") else key == pattern
                dormant = key in _DORMANT or key.startswith(_DORMANT_GROUPS)
                if matches and value and (self.is_option(key) if dormant else self.is_chosen(key)):
                    message = f"{key.removesuffix('.load')} has no effect here: {reason}"
                    if key != "simulate.frame_size":  # it states the camera's size, and asks for nothing
                        raise InputError(message)
                    note(message)


def ineffective(settings: Settings, demo: bool) -> Iterator[tuple[str, str]]:
    """The keys that other settings leave without effect, each with the reason."""
    data, simulate = settings.data, settings.simulate
    if simulate.generator is None:
        yield "simulate.", "no pairs are simulated. Name a generator with --generator, or remove the setting."
    elif simulate.ratio == 0:
        for key in vars(simulate).keys() - {"generator", "pool", "refresh"}:
            yield f"simulate.{key}", "simulate.ratio is 0, so no pairs are simulated."
    elif simulate.ratio == 1:
        yield "simulate.own_scenes", "simulate.ratio=1 uses no real pairs. Lower the ratio, or give scenes as --photos."
    elif simulate.own_scenes == 1:
        yield "simulate.photos", "with simulate.own_scenes=1, every scene comes from the pairs."
    if demo:
        yield "data.display", "--demo simulates its own data."
    else:
        yield from ((group, "it needs --demo.") for group in ("demo.", "demo_data."))
    if data.train is None and not demo:
        yield "data.exclude", "there are no training pairs."
        if data.val in (None, "none"):
            yield "data.display", "there is no dataset."
    if data.val == "none":
        yield "validations", "--val none turns validation off."
    if (settings.stop_after or 0) > settings.steps:
        yield "stop_after", f"the run ends before it, at step {settings.steps}."
    if (settings.micro_batch or 0) > settings.batch_size:
        yield "micro_batch", f"it exceeds batch_size, {settings.batch_size}."
    if settings.task.get("supervised_weight") == 0:
        yield "task.restorer.", "task.supervised_weight is 0."
    if settings.task.get("adversarial_weight") == 0:
        for key in ("discriminator.", "discriminator_optimizer.", "discriminator_steps"):
            yield f"task.{key}", "task.adversarial_weight is 0."
