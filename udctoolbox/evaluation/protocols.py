"""Named ways to score images. Scores can be compared only within one protocol."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from udctoolbox.errors import unknown
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

Scores = dict[str, Any]
"""Floats by name; ``None`` where a score does not apply."""


@dataclass(frozen=True)
class Protocol:
    """Which metrics are computed, and on what values."""

    metrics: Mapping[str, Mapping[str, Any]]
    eight_bit: bool = False
    encoding: str = "unit"
    """How the dataset's and the entry's float files are decoded."""


_USUAL = {"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM")}
PROTOCOLS = {
    "standard": Protocol(_USUAL),
    # The challenge's scorer gave scikit-image no data range, and so got 2. Most published SSIMs follow it.
    "udc2020": Protocol({"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM", data_range=2.0)}, eight_bit=True),
    "synth": Protocol(_USUAL, encoding="hdr"),
    "udc_sit": Protocol(_USUAL, encoding="10bit"),
    "udc_vit": Protocol(_USUAL, encoding="8bit"),
}
_ALIASES = {"mipi2022": "synth"}


def protocol_for(encoding: str) -> str:
    """The default protocol of data in an encoding."""
    return next(name for name, protocol in PROTOCOLS.items() if protocol.encoding == encoding)


def metric_names() -> dict[str, str]:
    """Every metric's registered name, by the name of its score."""
    return {METRICS.get(name).key or name.lower(): name for name in METRICS.names()}


class Scorer:
    """A protocol's metrics, with any further registered ones. Each is built when it is first needed."""

    def __init__(self, protocol: str = "standard", extra: Sequence[str] = ()) -> None:
        self.name = _ALIASES.get(protocol, protocol)
        if self.name not in PROTOCOLS:
            raise unknown("protocol", protocol, [*PROTOCOLS, *_ALIASES])
        self.protocol = PROTOCOLS[self.name]
        self.configs = dict(self.protocol.metrics)
        spellings = {spelling.lower(): name for key, name in metric_names().items() for spelling in (name, key)}
        for name in (spellings.get(given.lower(), given) for given in extra):
            self.configs.setdefault(METRICS.get(name).key or name.lower(), dict(type=name))
        self._built: dict[str, Metric] = {}

    def __call__(self, image: Tensor, reference: Tensor) -> Scores:
        """The scores of one image (C, H, W), which is already decoded."""
        return self.many([image], reference)[0]

    @torch.no_grad()
    def many(self, images: Sequence[Tensor], reference: Tensor, keys: Iterable[str] | None = None) -> list[Scores]:
        """The scores, or those named by ``keys``, of several images of one reference."""
        if self.protocol.eight_bit:
            *images, reference = (image.clamp(0, 1).mul_(255).round_().div_(255) for image in (*images, reference))
        scores: list[Scores] = [{} for _ in images]
        for key in self.configs if keys is None else keys:
            if key not in self._built:
                self._built[key] = METRICS.build(self.configs[key]).eval()
            values = self._built[key].to(reference.device).against(images, reference).tolist()
            for row, value in zip(scores, values, strict=True):
                row[key] = value if math.isfinite(value) else None
        return scores
