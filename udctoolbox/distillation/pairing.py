"""Running a teacher and a student side by side, joined by adapters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.distillation.base import OUTPUT, Adapter
from udctoolbox.distillation.taps import layer_widths, run_tapped, width_of
from udctoolbox.errors import InputError
from udctoolbox.registry import ADAPTERS, check_arguments
from udctoolbox.restorers.base import Restorer


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The keys of an adapter's config that are not its own arguments."""

    taps: list[tuple[str, str]]
    """Pairs of a student's and a teacher's layer. Each pair gets an adapter of its own."""
    weight: float = 1.0
    """Of the mean of those adapters' losses."""


class Pairing(nn.Module):
    """Holds the adapters between two restorers, and knows how one prepared frame serves both.

    It keeps neither restorer, so its parameters are the adapters' alone. Building it runs both once, in eval mode.
    """

    def __init__(self, student: Restorer, teacher: Restorer, adapters: Mapping[str, Any]) -> None:
        super().__init__()
        student_name, teacher_name = (
            f"The student, {type(student).__name__},",
            f"The teacher, {type(teacher).__name__},",
        )
        if student.channels != teacher.channels:
            raise InputError(f"{teacher_name} takes {teacher.channels} channels, but the student {student.channels}.")
        sizes = {tuple(model.frame_size) for model in (student, teacher) if model.frame_size}
        if len(sizes) > 1:
            raise InputError(
                "The teacher's and the student's cameras have different frame sizes. Give them one camera."
            )
        side = max(2 * student.multiple * teacher.multiple, student.min_size, teacher.min_size)
        frame = torch.rand(1, student.channels, *next(iter(sizes), (side, side)))
        with torch.no_grad():
            own, other = student.eval().prepare(frame), teacher.eval().prepare(frame)
        self.split = None if not any(adapters.values()) or torch.equal(own, other) else own.shape[1]
        """Where the teacher's channels begin in a prepared frame, unless both prepare it alike or no adapter asks."""

        student_widths, teacher_widths = _widths(student, own), _widths(teacher, other)
        self.wirings: dict[str, Wiring] = {}
        self.adapters = nn.ModuleList()
        self.links: list[tuple[str, str, str]] = []
        """For each adapter: its entry in the config, the student's layer and the teacher's."""
        for name, config in adapters.items():
            if config is None:
                continue
            self.wirings[name], arguments = _parse(name, config)
            for here, there in self.wirings[name].taps:
                widths = dict(
                    student_width=width_of(here, student_widths, student_name),
                    teacher_width=width_of(there, teacher_widths, teacher_name),
                )
                self.adapters.append(ADAPTERS.build(arguments | widths))
                self.links.append((name, here, there))

    def prepare(self, student: Restorer, teacher: Restorer, frame: Tensor) -> Tensor:
        """What both restorers make of whole frames, stacked as channels so that one crop serves both."""
        prepared = student.prepare(frame)
        return prepared if self.split is None else torch.cat([prepared, teacher.prepare(frame)], 1)

    def forward(self, student: Restorer, teacher: Restorer, *inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The student's output and the adapters' weighted losses, for prepared crops and any overviews."""
        own, other = (
            [tensor[:, channels] for tensor in inputs[: 2 if model.overview_cell else 1]]
            for model, channels in ((student, slice(self.split)), (teacher, slice(self.split, None)))
        )
        taught: dict[str, Tensor] = {}
        losses: dict[str, Tensor] = {}

        # Features are copied because the networks' next layers may work in place.
        def record(layer: str, features: Tensor) -> Tensor:
            taught[layer] = features.clamp(*teacher.info.input_range) if layer == OUTPUT else features.clone()
            return features

        def adapt(layer: str, features: Tensor) -> Tensor:
            for adapter, (name, here, there) in zip(self.adapters, self.links, strict=True):
                if here == layer:
                    assert isinstance(adapter, Adapter)
                    lesson, wiring = _resize(taught[there], features), self.wirings[name]
                    for term, value in adapter.losses(features.clone(), lesson).items():
                        key = f"{name}.{term}"
                        losses[key] = value * (wiring.weight / len(wiring.taps)) + losses.get(key, 0)
                    features = adapter.inject(features, lesson)
            return features

        if self.links:
            with torch.no_grad():
                run_tapped(teacher, other, (there for _, _, there in self.links), record)
        return run_tapped(student, own, (here for _, here, _ in self.links), adapt), losses


def _widths(model: Restorer, prepared: Tensor) -> dict[str, int]:
    side = -(-model.min_size // model.multiple) * model.multiple
    return layer_widths(model, prepared[..., :side, :side])


def _parse(name: str, config: Any) -> tuple[Wiring, dict[str, Any]]:
    if not isinstance(config, Mapping) or "type" not in config:
        example = "dict(output=dict(type='OutputMatching'))"
        raise InputError(f"Adapters go by name, as in {example}, but {name!r} is {config!r}.")
    arguments = dict(config)
    wiring = {"taps": list(ADAPTERS.get(config["type"]).default_taps)}
    wiring |= {key: arguments.pop(key) for key in ("taps", "weight") if key in arguments}
    if not wiring["taps"]:
        raise InputError(f"The adapter {name!r} needs taps=[(STUDENT_LAYER, TEACHER_LAYER), ...].")
    check_arguments(Wiring, wiring, f"the adapter {name!r}")
    return Wiring(**wiring), arguments  # type: ignore[arg-type]


def _resize(features: Tensor, like: Tensor) -> Tensor:
    size = like.shape[-2:]
    if features.shape[-2:] == size:
        return features
    return F.interpolate(features, size, mode="area" if features.shape[-1] > size[-1] else "bilinear")
