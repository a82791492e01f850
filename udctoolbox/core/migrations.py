"""Bringing what earlier releases stored up to the present format."""

from collections.abc import Mapping
from typing import Any

RENAMED = {
    "SGDAN": "DenseAttentionUNet",
    "ResUNet": "SubpixelResidualUNet",
    "RDUNet": "SubpixelDenseUNet",
    "ECFNet": "CoarseToFineDenseNet",
    "PDCRN": "HaarDilatedUNet",
    "DRANet": "DualResidualUNet",
    "DRMUDCNet": "TwoBranchDenseUNet",
    "LUDCNet": "TwoBranchDenseUNetLite",
}
"""Format 1 gave published names to networks of our own design. These are their names now."""
_CONFIGS = dict(dranet="dual_residual_unet", drm_udcnet="two_branch_dense_unet", ludcnet="two_branch_dense_unet_lite")


def present_name(name: str) -> str | None:
    """What became of a network or a bundled config, for the message that its name is unknown."""
    stem, _, display = name.rpartition("_")
    return f"{_CONFIGS[stem]}_{display}" if stem in _CONFIGS else RENAMED.get(name)


def rename_networks(config: Any, stored_format: int) -> Any:
    """A model's or a run's config, with the present names of the networks that it meant in ``stored_format``."""
    if stored_format > 1 or not isinstance(config, Mapping):
        return config
    config = {key: rename_networks(value, stored_format) for key, value in config.items()}
    return config | {"type": RENAMED[name]} if (name := str(config.get("type"))) in RENAMED else config


def migrate_config(config: Any, stored_format: int) -> Any:
    """A model's config as the present format has it."""
    return _with_cameras(rename_networks(config, stored_format))


def _with_cameras(config: Any) -> Any:
    """Format 1 stored a calibrated camera as a ``Cascade`` of its two stages. Format 2 calls it a ``Camera``."""
    if not isinstance(config, Mapping):
        return config
    config = {key: _with_cameras(value) for key, value in config.items()}
    stages = config.get("stages") if config.get("type") == "Cascade" else None
    if isinstance(stages, Mapping):
        kinds = [stage.get("type") for stage in stages.values() if isinstance(stage, Mapping)]
        if kinds == ["FittedOptics", "FittedNoise"]:
            return {"type": "Camera", "stages": stages}
    return config
