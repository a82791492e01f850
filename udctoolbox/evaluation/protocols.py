"""Named ways to score images. Scores can be compared only within one protocol."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.colour import linear_to_srgb
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

Scores = dict[str, Any]
"""Floats by name; ``None`` where a score does not apply."""


@dataclass(frozen=True)
class Protocol:
    """Which metrics are computed, and on what values."""

    metrics: Mapping[str, Mapping[str, Any]]
    eight_bit: bool = False
    """Whether both images are first clipped and rounded to 8 bits, as the benchmark's own scorer does."""
    encoding: str = "unit"
    """How the dataset's and the entry's float files are decoded."""


_USUAL = {"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM")}
PROTOCOLS = {
    "standard": Protocol(_USUAL),
    # The challenge's scorer gave scikit-image no data range, and so got 2. Most published SSIMs follow it.
    "udc2020": Protocol({"psnr": dict(type="PSNR"), "ssim": dict(type="SSIM", data_range=2.0)}, eight_bit=True),
    "synth": Protocol(_USUAL, eight_bit=True, encoding="hdr"),
    "udc_sit": Protocol(_USUAL, eight_bit=True, encoding="10bit"),
    "udc_vit": Protocol(_USUAL, encoding="8bit"),
}
CONSISTENCY = "consistency"
"""The score that needs a camera, and so is no registered metric's."""
FLICKER = "flicker"
"""The score that needs a clip. Lower is better."""
_ALIASES = {"mipi2022": "synth"}
_RESERVED = {  # fields that stand beside the scores in a result's images and in the leaderboard's CSV
    *("name", "input", "fingerprint", "scene", "counted", "board", "protocol", "data", "rank", "entry", "note"),
    *("parameters", "macs", "latency_ms", "latency_size", "device", "runs", CONSISTENCY, FLICKER, "frames"),
}


def protocol_for(encoding: str) -> str:
    """The default protocol of data in an encoding."""
    return next(name for name, protocol in PROTOCOLS.items() if protocol.encoding == encoding)


def score_key(name: str) -> str:
    """What results call the score of a registered metric."""
    return str(METRICS.get(name).key or name.lower())


def find_metric(spelling: str) -> str | None:
    """The registered name of the metric that has this name or gives this score, in any case, if there is one.

    A score belongs to one metric: the built-in one, or else the only one that gives it. Any other is refused.
    """
    names = sorted(METRICS.names(), key=lambda name: (name != spelling, not _is_built_in(name)))
    name = next((name for name in names if spelling.lower() in (name.lower(), score_key(name).lower())), None)
    if name is None or _is_built_in(name):
        return name
    key = score_key(name).lower()
    rivals = [n for n in names if score_key(n).lower() == key and METRICS.get(n) is not METRICS.get(name)]
    if rivals or key in _RESERVED:
        holder = f"the metric {rivals[0]}" if rivals else "a field of the results"
        raise InputError(f"The metric {name} calls its score {key!r}, as does {holder}. Give its class another `key`.")
    return name


def asked_metric(spelling: str) -> str | None:
    """As ``find_metric``, for a name that the user gave. Plain NIQE is ours, unless a plugin has one."""
    return find_metric(spelling) or ("NIQEOpen" if spelling.lower() == "niqe" else None)


def _is_built_in(name: str) -> bool:
    return str(METRICS.get(name).__module__).startswith("udctoolbox.")


class Scorer:
    """A protocol's metrics, with any further registered ones. Each is built when it is first needed.

    Unless images are ``paired`` with clean ones, the protocol's own metrics are left out.
    """

    def __init__(self, protocol: str = "standard", extra: Sequence[str] = (), paired: bool = True) -> None:
        self.name = _ALIASES.get(protocol, protocol)
        if self.name not in PROTOCOLS:
            raise unknown("protocol", protocol, [*PROTOCOLS, *_ALIASES])
        self.protocol = PROTOCOLS[self.name]
        self.configs = dict(self.protocol.metrics) if paired else {}
        if not paired:
            self.name += ", no reference"
        for spelling in extra:
            name = asked_metric(spelling) or spelling  # the registry refuses an unknown one, with a suggestion
            if not paired and METRICS.get(name).needs_reference:
                raise InputError(f"{name} needs clean images, but the data holds captures alone.")
            self.configs.setdefault(score_key(name), dict(type=name))
        self._built: dict[str, Metric] = {}

    def __call__(self, image: Tensor, reference: Tensor, mask: Tensor | None = None) -> Scores:
        """The scores of one decoded image (C, H, W), over the pixels where ``mask`` (H, W) is true."""
        return self.many([image], reference, mask=mask)[0]

    @torch.no_grad()
    def many(
        self,
        images: Sequence[Tensor],
        reference: Tensor,
        keys: Iterable[str] | None = None,
        mask: Tensor | None = None,
        linear: bool = False,
    ) -> list[Scores]:
        """The scores, or those named by ``keys``, of several images of one reference. ``linear`` is from its file."""
        if self.protocol.eight_bit:
            *images, reference = (image.clamp(0, 1).mul_(255).round_().div_(255) for image in (*images, reference))
        mask = None if mask is None or mask.all() else mask.to(reference.device, torch.bool)
        scores: list[Scores] = [{} for _ in images]
        for key in self.configs if keys is None else keys:
            if key not in self._built:
                with seeded("metric"):  # a plugin's network may draw its initial weights
                    self._built[key] = METRICS.build(self.configs[key]).eval()
            metric = self._built[key].to(reference.device)
            *ours, theirs = (linear_to_srgb(i) if linear and metric.needs_srgb else i for i in (*images, reference))
            with seeded("score", device=reference.device):
                values = metric.against(ours, theirs) if mask is None else metric.within(ours, theirs, mask)
            for row, value in zip(scores, values.tolist(), strict=True):
                row[key] = value if math.isfinite(value) else None
        return scores
