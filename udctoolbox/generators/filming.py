"""Simulating a clip, whose frames all come from one camera."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.seeding import seeded
from udctoolbox.generators.base import Generator
from udctoolbox.generators.cascade import Cascade
from udctoolbox.generators.simulation import fill
from udctoolbox.io.colour import convert
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.io.video import ClipFrame


def film(
    generator: Generator,
    frames: Iterable[ClipFrame],
    name: object,
    seed: int,
    size: tuple[int, ...] | None = None,
    space: str | None = None,
    dtype: np.typing.DTypeLike = np.uint8,
) -> Iterator[tuple[ClipFrame, ClipFrame]]:
    """The degraded and the clean half of each frame, in the generator's colour space.

    With a ``size``, frames are turned, scaled and cut to fill it. ``space`` overrides the clip's tag; the default is
    sRGB.
    """
    for index, frame in enumerate(frames):
        scene = to_tensor(frame.on_sensor().pixels, generator.device)
        scene = fill(scene, size).clamp_(0, 1) if size else scene
        curve = space or frame.encoding.known_curve(name) or "srgb"
        scene = convert(scene[None], curve, generator.info.input_space).contiguous()
        degraded, clean = (
            replace(frame, pixels=frame.geometry.from_sensor(to_pixels(half[0], dtype)))
            for half in (capture(generator, scene, seed, index), scene)
        )
        yield degraded, clean


@torch.no_grad()
def capture(generator: Generator, scene: Tensor, seed: int, index: int) -> Tensor:
    """Frame ``index`` of a clip. Stages that are ``steady`` draw the same for every frame, and the others afresh."""
    for number, stage in enumerate(generator.stages.values() if isinstance(generator, Cascade) else [generator]):
        with seeded(seed, number, -1 if getattr(stage, "steady", False) else index, device=scene.device):
            scene = stage(scene)
    return scene
