"""Named ways to score images. Scores can be compared only within one protocol."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from udctoolbox.errors import unknown
from udctoolbox.registry import METRICS

Scores = dict[str, float]


@dataclass(frozen=True)
class Protocol:
    """Which metrics are computed, and on what values."""

    metrics: Mapping[str, Mapping[str, Any]]
    eight_bit: bool = False


PROTOCOLS = {
    "standard": Protocol({"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM")}),
    # The challenge's scorer gave scikit-image no data range, and so got 2. Most published SSIMs follow it.
    "udc2020": Protocol({"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM", data_range=2.0)}, eight_bit=True),
}


class Scorer:
    """A protocol's metrics, with any further registered ones under their lower-case names."""

    def __init__(self, protocol: str = "standard", extra: tuple[str, ...] | list[str] = ()) -> None:
        if protocol not in PROTOCOLS:
            raise unknown("protocol", protocol, PROTOCOLS)
        self.name, self.protocol = protocol, PROTOCOLS[protocol]
        configs = dict(self.protocol.metrics)
        for name in extra:
            configs.setdefault(name.lower(), dict(type=name))
        self.metrics = {name: METRICS.build(config).eval() for name, config in configs.items()}

    @torch.no_grad()
    def __call__(self, image: Tensor, reference: Tensor) -> Scores:
        """The scores of one image (C, H, W)."""
        if self.protocol.eight_bit:
            image, reference = (half.clamp(0, 1).mul_(255).round_().div_(255) for half in (image, reference))
        return {
            name: metric.to(image.device)(image[None], reference[None]).item() for name, metric in self.metrics.items()
        }
