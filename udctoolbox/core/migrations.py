"""Bringing what earlier releases stored up to the present format."""

from collections.abc import Mapping
from typing import Any


def migrate_config(config: Any) -> Any:
    """A model's config, of any format, as the present one has it.

    Format 1 stored a calibrated camera as a ``Cascade`` of its two stages. Format 2 calls it a ``Camera``.
    """
    if not isinstance(config, Mapping):
        return config
    config = {key: migrate_config(value) for key, value in config.items()}
    stages = config.get("stages") if config.get("type") == "Cascade" else None
    if isinstance(stages, Mapping):
        kinds = [stage.get("type") for stage in stages.values() if isinstance(stage, Mapping)]
        if kinds == ["FittedOptics", "FittedNoise"]:
            return {"type": "Camera", "stages": stages}
    return config
