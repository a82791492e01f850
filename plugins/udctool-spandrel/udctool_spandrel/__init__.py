"""spandrel's architectures as restorers, and its recognition of community checkpoints for ``udctool import``."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from udctoolbox.config import add_configs
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError, unknown
from udctoolbox.registry import RESTORERS, check_arguments
from udctoolbox.restorers.base import Restorer

add_configs(Path(__file__).with_name("configs"))


def _architectures() -> dict[str, type[nn.Module]]:
    """spandrel's networks by class name. It takes seconds to import, so that waits until one is needed."""
    import spandrel

    modules = (import_module(type(entry.architecture).__module__) for entry in spandrel.MAIN_REGISTRY)
    classes = (getattr(module, name) for module in modules for name in getattr(module, "__all__", ()))
    return {kind.__name__: kind for kind in classes if issubclass(kind, nn.Module)}


@RESTORERS.register_module()
class Spandrel(Restorer):
    """One of spandrel's architectures, such as SwinIR, at a scale of 1.

    ``options`` are its constructor's arguments. spandrel tells the channels and the sizes that it takes.
    """

    example = dict(architecture="NAFNet", options=dict(width=8, enc_blk_nums=[1], dec_blk_nums=[1]))

    def __init__(self, *, architecture: str, options: Mapping[str, Any] | None = None) -> None:
        import spandrel

        super().__init__()
        if architecture not in (known := _architectures()):
            raise unknown("spandrel architecture", architecture, known)
        options = dict(options or {})
        self.network = known[architecture](**_checked(known[architecture], options))
        try:
            with seeded("spandrel"):
                described = spandrel.MAIN_REGISTRY.load(self.network.state_dict())
        except spandrel.UnsupportedModelError as error:
            raise InputError(f"spandrel cannot describe a {architecture} with the options {options}.") from error
        same_shape = described.scale == 1 and described.input_channels == described.output_channels
        if not (same_shape and isinstance(described, spandrel.ImageModelDescriptor)):
            raise InputError(
                f"This {architecture} is for {described.purpose} at a scale of {described.scale}, "
                "but a restorer's output has its input's shape."
            )
        self.call, sizes = described._call_fn, described.size_requirements  # its own `__call__` allows no gradients
        self.channels, self.multiple, self.square = described.input_channels, sizes.multiple_of, sizes.square
        self.min_size = max(sizes.minimum, 16)  # some mirror their input without saying so

    def forward(self, prepared: Tensor) -> Tensor:
        height, width = prepared.shape[2:]
        if self.square:
            side = max(height, width)
            prepared = nn.functional.pad(prepared, (0, side - width, 0, side - height), mode="replicate")
        return self.call(self.network, prepared.clone(memory_format=torch.contiguous_format))[..., :height, :width]

    @classmethod
    def recognise(cls, state: Mapping[str, Tensor]) -> Self | None:
        import spandrel

        try:
            with seeded("spandrel"):
                network = spandrel.MAIN_REGISTRY.load(dict(state)).model
        except spandrel.UnsupportedModelError:
            return None
        # A model file holds JSON, so layer classes among the arguments are left at their defaults.
        options = {name: value for name, value in network.hyperparameters.items() if not callable(value)}
        with seeded("spandrel"):
            restorer = cls(architecture=type(network).__name__, options=options)
        restorer.network.load_state_dict(network.state_dict())
        return restorer


def _checked(kind: type[nn.Module], options: dict[str, Any]) -> dict[str, Any]:
    """Some networks also take fixed hyperparameters that their signature does not list."""
    fixed = inspect.getclosurevars(kind.__init__).nonlocals.get("extra_parameters", {})
    check_arguments(kind, {name: value for name, value in options.items() if name not in fixed}, kind.__name__)
    return options
