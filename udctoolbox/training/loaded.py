"""The trained models that a config names with ``dict(load=...)``. A run keeps its own copy of each."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

from udctoolbox.camera.model import camera_in
from udctoolbox.config import Config
from udctoolbox.core import modelfile
from udctoolbox.core.component import Model
from udctoolbox.core.seeding import seeded
from udctoolbox.diffusion.pretrained import fetch
from udctoolbox.errors import InputError
from udctoolbox.restorers.diffusion import Diffusion
from udctoolbox.training.settings import Settings
from udctoolbox.training.workdir import WorkDir
from udctoolbox.zoo.loading import MODEL_FILE, load

OPTIONS = {
    "restorer": "task.restorer",
    "generator": "simulate.generator",
    "teacher": "task.teacher",
    "pretrained": "task.pretrained",
}
"""The options of ``train`` that name a trained model, and the keys that they fill."""
TEACHERS_CAMERA = "teacher.camera"


def map_loaded(value: Any, replace: Callable[[str, dict[str, Any]], Any], key: str = "") -> Any:
    """A config with each ``dict(load=...)``, or bare model, replaced by a function of its dotted key and itself."""
    value = {"load": value} if isinstance(value, Model) else value
    if not isinstance(value, dict) or key == "demo":
        return value
    if "load" in value:
        return replace(key, value)
    return {name: map_loaded(item, replace, f"{key}.{name}".lstrip(".")) for name, item in value.items()}


def load_entries(config: Config) -> dict[str, dict[str, Any]]:
    """A config's ``dict(load=...)`` entries by their dotted keys."""
    entries: dict[str, dict[str, Any]] = {}
    map_loaded(config, entries.setdefault)
    return entries


def gather(
    config: Config, settings: Settings, folder: WorkDir, stand_in: Callable[[str, Config], Model] | None
) -> tuple[Config, dict[str, Model]]:
    """Load each model and copy it into ``folder``. A demo's ``stand_in`` trains those that the config leaves open.

    Returns the config to record, which names the copies in place of files, and the models by key.
    """
    entries, models = load_entries(config), dict[str, Model]()
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["load"] == TEACHERS_CAMERA):
        for name in entry.keys() - {"load", "demo"}:
            raise InputError(f"{key} loads a finished model, so {key}.{name} cannot be set.")
        if (given := entry["load"]) is None and stand_in and "demo" in entry:
            given = stand_in(key, entry["demo"])
        elif given is None:
            option = next((f"--{name} " for name, filled in OPTIONS.items() if filled == key), f"--set {key}.load=")
            raise InputError(f"This config needs a trained model as {key}. Name one with {option}MODEL, or try --demo.")
        elif given == TEACHERS_CAMERA:
            given = _camera_of(models.get("task.teacher"))
        elif key == "task.pretrained" and isinstance(given, str) and not _is_model_file(Path(given)):
            given = _foreign_unet(given, settings)
        path = modelfile.save(model := load(given), folder.copy_of(key))
        models[key] = modelfile.read(path) if model is given else model  # a model in memory may be the caller's
        if not isinstance(given, str) or Path(given).exists():
            entries[key] = entry | {"load": str(path.resolve())}
    return map_loaded(config, lambda key, _: entries[key]), models


def _camera_of(teacher: Model | None) -> Model:
    if teacher is None or (camera := camera_in(teacher)) is None:
        given = "none was given" if teacher is None else f"a {type(teacher).__name__} has none"
        raise InputError(
            f"This config takes its teacher's calibrated camera, but {given}. "
            "Name a guided model with --teacher, or use the config distill_phone."
        )
    camera = copy(camera)
    camera.info = teacher.info  # a model file describes only its outermost model
    return camera


def _is_model_file(path: Path) -> bool:
    return path.suffix == ".safetensors" or (path / MODEL_FILE).is_file()


def _foreign_unet(location: str, settings: Settings) -> Diffusion:
    """A diffusers U-Net as a model of ours."""
    with seeded("pretrained"):
        pretrained = fetch(location)
        model = Diffusion(unet=pretrained.unet, schedule=pretrained.schedule)
    model.denoiser.unet.load_state_dict(pretrained.weights)
    name = Path(location).resolve().name if Path(location).is_dir() else location
    model.info.input_space, model.info.licence = settings.data.space, f"the terms of the pretrained U-Net {name}"
    return model
