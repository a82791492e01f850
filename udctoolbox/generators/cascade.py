"""A generator as an ordered set of named stages."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from udctoolbox.generators.base import Generator
from udctoolbox.registry import DEGRADATIONS, GENERATORS


@GENERATORS.register_module()
class Cascade(Generator):
    """Degradation stages applied in order.

    They are named so that a child config can replace one of them, or drop it by setting it to ``None``.
    """

    example = dict(stages=dict(light=dict(type="ChannelGain", gain=0.5, jitter=0.1)))

    def __init__(self, *, stages: Mapping[str, Any], frame_size: tuple[int, int] | None = None) -> None:
        super().__init__()
        built = {name: DEGRADATIONS.build(stage) for name, stage in stages.items() if stage is not None}
        self.arguments["stages"] = built
        self.stages = nn.ModuleDict(built)
        self.frame_size = (frame_size[0], frame_size[1]) if frame_size else None

    def forward(self, clean: Tensor) -> Tensor:
        for stage in self.stages.values():
            clean = stage(clean)
        return clean
