"""What a config may load besides whole model files: its teacher's camera, and another library's U-Net.

Each becomes a model in memory, of which the work dir keeps a copy, so that a resumed run does not ask for it again.
"""

from copy import copy
from pathlib import Path
from typing import Any

from udctoolbox.camera.model import camera_in
from udctoolbox.config import Config, leaves
from udctoolbox.core.component import Model
from udctoolbox.core.seeding import seeded
from udctoolbox.diffusion.pretrained import fetch
from udctoolbox.errors import InputError
from udctoolbox.restorers.diffusion import Diffusion
from udctoolbox.training.datasets import find_splits
from udctoolbox.training.settings import Settings, parse
from udctoolbox.zoo.loading import MODEL_FILE, load

TEACHERS_CAMERA = "teacher.camera"
PRETRAINED = "task.pretrained.load"


def fetch_sources(config: Config, demo: bool) -> dict[str, Model]:
    """Overrides that put models in the place of such names."""
    values = {key: value for key, value in leaves(config) if key.endswith(".load") and not key.startswith("demo.")}
    models: dict[str, Model] = {}
    if keys := [key for key, value in values.items() if value == TEACHERS_CAMERA]:
        models |= dict.fromkeys(keys, _camera_of(values.get("task.teacher.load")))
    if isinstance(source := values.get(PRETRAINED), str) and not _is_model_file(Path(source)):
        settings = parse(config)
        if not demo:
            find_splits(settings.data)  # a missing dataset must not wait for the download
        models[PRETRAINED] = _foreign_unet(source, settings)
    return models


def _camera_of(source: Any) -> Model:
    teacher = None if source is None else load(source)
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


def _foreign_unet(source: str, settings: Settings) -> Diffusion:
    with seeded("pretrained"):
        pretrained = fetch(source)
        model = Diffusion(unet=pretrained.unet, schedule=pretrained.schedule)
    model.denoiser.unet.load_state_dict(pretrained.weights)
    name = Path(source).resolve().name if Path(source).is_dir() else source
    model.info.input_space, model.info.licence = settings.data.space, f"the terms of the pretrained U-Net {name}"
    return model
