"""Fetching a pretrained U-Net, which happens once, when a training run is set up."""

import inspect
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from udctoolbox.core.console import note
from udctoolbox.diffusion.extra import library
from udctoolbox.diffusion.networks import SCHEDULE_KEYS
from udctoolbox.errors import InputError

PAPER_UNETS = {"ffhq": False, "imagenet": True}
"""The names of deepinv's checkpoints, and whether each is its large model."""
_CHOICES = "Give ffhq, imagenet, or the hub name or folder of a diffusers U-Net, such as google/ddpm-cifar10-32."


@dataclass(frozen=True)
class Pretrained:
    """The arguments of a ``UNetDenoiser``, and its U-Net's weights."""

    unet: dict[str, Any]
    schedule: dict[str, Any]
    weights: dict[str, Tensor]


def fetch(source: str) -> Pretrained:
    """``"ffhq"`` or ``"imagenet"`` through deepinv, or a diffusers pipeline or U-Net by hub name or folder."""
    try:
        return _from_deepinv(source) if source in PAPER_UNETS else _from_diffusers(source)
    except InputError:
        raise
    except Exception as error:  # deepinv, diffusers, the hub and their HTTP clients share no narrower type
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the pretrained U-Net {source}: {reason}. {_CHOICES}") from error


def _from_deepinv(name: str) -> Pretrained:
    unet = library("deepinv").models.DiffUNet(large_model=PAPER_UNETS[name], pretrained="download")
    return Pretrained(dict(type="DiffUNet", large_model=PAPER_UNETS[name]), {}, unet.state_dict())


def _from_diffusers(source: str) -> Pretrained:
    from huggingface_hub import snapshot_download

    diffusers = library("diffusers")
    root = Path(source if Path(source).is_dir() else snapshot_download(source, allow_patterns="*.json"))
    subfolder = "unet" if (root / "unet").is_dir() else ""
    pipeline = root.resolve().parent if root.resolve().name == "unet" else root
    kind = _read(root / subfolder / "config.json").get("_class_name")
    if kind != "UNet2DModel" or any((pipeline / part).is_dir() for part in ("vae", "vqvae")):
        raise InputError(f"{source} is not an unconditional UNet2DModel on pixels. {_CHOICES}")

    schedule = _read(pipeline / "scheduler" / "scheduler_config.json") or _read(pipeline / "scheduler_config.json")
    if not schedule:
        note(f"{source} has no scheduler_config.json, so it is taken to predict the noise of DDPM's linear schedule.")
    elif not schedule.keys() & {"beta_schedule", "trained_betas"}:
        raise InputError(f"{source} was not trained on a schedule of betas, as DDPM is. {_CHOICES}")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about how diffusers calls the hub
        unet = diffusers.UNet2DModel.from_pretrained(source, subfolder=subfolder or None, low_cpu_mem_usage=False)
    known = inspect.signature(diffusers.UNet2DModel).parameters
    arguments = {key: value for key, value in unet.config.items() if key in known}
    schedule = {key: value for key, value in schedule.items() if key in SCHEDULE_KEYS}
    return Pretrained(dict(type="UNet2DModel", **arguments), schedule, unet.state_dict())


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
