"""Modules that can describe themselves, which is what lets a model file stand alone."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any, ClassVar, Literal, Self

import torch
from torch import nn

from udctoolbox.errors import InputError
from udctoolbox.registry import ComponentRegistry, check_arguments

Space = Literal["linear", "srgb"]


class Component(nn.Module):
    """A registered module that remembers its constructor's arguments.

    Arguments are JSON values or other components. Whatever else it needs must be a parameter or a buffer, so that
    ``registry.build(component.config())`` followed by ``load_state_dict`` gives the same module with no other file.
    """

    registry: ClassVar[ComponentRegistry]
    example: ClassVar[Mapping[str, Any]] = {}
    """The arguments of a small instance, for the checks in ``udctoolbox.testing``."""
    arguments: dict[str, Any]
    """What the constructor was given. One that builds sub-components or reads a file replaces those entries."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        bound = signature.bind_partial(self, *args, **kwargs)
        bound.apply_defaults()  # so that a stored model is not changed by a later change of defaults
        self.arguments = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is not inspect.Parameter.VAR_POSITIONAL:
                self.arguments.update(value if kind is inspect.Parameter.VAR_KEYWORD else {name: value})
        return self

    def config(self) -> dict[str, Any]:
        """The plain ``dict(type=..., ...)`` that builds this component again."""
        if not (name := self.registry.name_of(type(self))):
            raise InputError(f"{type(self).__name__} is not a registered {self.registry.name}, so it cannot be saved.")
        return {"type": name, **_plain(self.arguments)}


def _plain(value: Any) -> Any:
    if isinstance(value, Component):
        return value.config()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass
class ModelInfo:
    """What a model file says about its weights."""

    input_space: Space = "linear"
    """The colour space of the model's input and output."""
    input_range: tuple[float, float] = (0.0, 1.0)
    encoding: str = "unit"
    """How float images are scaled or tone-mapped into ``input_range``, and back: a key of ``ENCODINGS``."""
    training_data: list[str] = field(default_factory=list)
    """Fingerprints of the real pairs that the weights have seen."""
    licence: str = "unspecified"
    description: str = ""

    def __post_init__(self) -> None:
        check_arguments(ModelInfo, vars(self), "the model's info")
        low, high = self.input_range = self.input_range[0], self.input_range[1]
        if not -math.inf < low < high < math.inf:
            raise InputError(f"A model's input_range must run from a lower number to a higher, not {low} to {high}.")


class Model(Component):
    """A component that is stored in a file of its own: a restorer or a generator."""

    frame_size: tuple[int, int] | None = None
    """Height and width of the camera's frames, if the model depends on the position in them."""

    def __init__(self) -> None:
        super().__init__()
        self.info = ModelInfo()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device


def training_data(model: nn.Module) -> set[str]:
    """The fingerprints of the pairs that a model, or any model inside it, was fitted to."""
    return {seen for part in model.modules() if isinstance(part, Model) for seen in part.info.training_data}


def stored_info(model: Model) -> dict[str, Any]:
    """What a file says about a model, checked. A file has one ``info``, which must cover the models inside too."""
    info = replace(model.info)
    inner = sorted(training_data(model) - {*info.training_data})
    return asdict(info) | {"training_data": [*info.training_data, *inner]}


def running_state(module: nn.Module) -> list[torch.Tensor]:
    """What a forward pass may change: buffers, and parameters that take no gradient, such as UCMNet's keys."""
    return [*module.buffers(), *(weight for weight in module.parameters() if not weight.requires_grad)]


@contextmanager
def keeping_buffers(*modules: nn.Module) -> Iterator[None]:
    """Put the buffers' values back afterwards, so that a trial pass leaves no trace in BatchNorm's statistics."""
    saved = [(buffer, buffer.clone()) for module in modules for buffer in running_state(module)]
    try:
        yield
    finally:
        for buffer, before in saved:
            buffer.copy_(before)
