"""From whatever names a model to the model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from udctoolbox.config import bundled_configs, load_config, override
from udctoolbox.core import modelfile
from udctoolbox.core.component import Model, ModelInfo
from udctoolbox.core.files import PathLike
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError, unknown
from udctoolbox.registry import GENERATORS, check_arguments
from udctoolbox.zoo.download import pull
from udctoolbox.zoo.index import cards

MODEL_FILE = "model.safetensors"
ModelLike = Model | PathLike
M = TypeVar("M", bound=Model)


def load(source: ModelLike) -> Model:
    """The restorer or generator that a zoo name, a model file, a work dir or a generator config stands for."""
    if isinstance(source, Model):
        return source
    if callable(source):
        raise InputError(f"To be used here, {type(source).__name__} must be a registered Restorer or Generator.")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A model is named by a zoo name or a path, not by {source!r}.")
    path = Path(source)
    if (path / MODEL_FILE).is_file():
        return modelfile.read(path / MODEL_FILE)
    if is_generator_config(source):
        return generator_from_config(source)
    if path.is_file():
        return modelfile.read(path)
    if str(source) in (named := cards()):
        return modelfile.read(pull(str(source)))
    if (path / "adapt.json").is_file():
        raise InputError(
            f"{path} is the folder of an adapt job. Give the .safetensors file that `udctool adapt` wrote with -o. "
            "If there is none yet, finish the job with --resume."
        )
    if path.is_dir():
        inside = min([*path.glob(f"*/{MODEL_FILE}"), *path.glob("*.safetensors")], default=None)
        remedy = f"Name a model file, such as {inside}." if inside else "Give a zoo name, a model file or a work dir."
        if (path / "run.json").is_file():
            remedy = "Its training was interrupted or is still running. Finish it with --resume."
        raise InputError(f"{path} holds no {MODEL_FILE}. {remedy}")
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no model file {path}.")
    raise unknown("model", str(source), [*named, *generator_configs()])


def load_as(kind: type[M], source: ModelLike) -> M:
    """As ``load``, for callers that need a restorer or a generator in particular."""
    model = load(source)
    if not isinstance(model, kind):
        name = type(model).__name__ if isinstance(source, Model) else source
        raise InputError(f"{name} is a {model.registry.name}, but a {kind.registry.name} is needed here.")
    return model


def generator_configs() -> list[str]:
    """The bundled generators that have no learned weights."""
    return [name for name, path in bundled_configs().items() if path.parent.name == "generators"]


def is_generator_config(source: ModelLike) -> bool:
    if isinstance(source, Model):
        return False
    return Path(source).suffix == ".py" or (str(source) in generator_configs() and not Path(source).is_file())


def generator_from_config(source: PathLike, overrides: Mapping[str, Any] | None = None) -> Model:
    """Build the ``generator`` of a config, with its ``info``."""
    config = override(load_config(source), overrides or {})
    if "generator" not in config:
        raise InputError(f"{source} defines no `generator`. To use what it trains, name its work dir or model file.")
    for key in config.keys() - (keys := {"generator", "info", "custom_imports"}):
        raise unknown("generator config key", key, keys)
    check_arguments(ModelInfo, config.get("info", {}), "info")
    with seeded("initial weights"):
        generator: Model = GENERATORS.build(config["generator"])
    if any(parameter.requires_grad for parameter in generator.parameters()):
        raise InputError(f"The generator in {source} has learned stages. Train it, then name its model file.")
    generator.info = ModelInfo(**config.get("info", {}))
    return generator.eval()
