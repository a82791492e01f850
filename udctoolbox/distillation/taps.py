"""Reading and replacing the outputs of a restorer's layers by name, with no change to its code."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor

from udctoolbox.distillation.base import OUTPUT
from udctoolbox.errors import InputError
from udctoolbox.restorers.base import Restorer

Visit = Callable[[str, Tensor], Tensor]
"""From a layer's name and output to what the next layer gets."""


def run_tapped(model: Restorer, inputs: Sequence[Tensor], names: Iterable[str], visit: Visit) -> Tensor:
    """``model(*inputs)``, with the feature maps of the named layers passed through ``visit``. No hook stays behind."""
    names = set(names)
    with ExitStack() as hooks:
        for name in names - {OUTPUT}:

            def hook(module: Any, given: Any, output: Any, name: str = name) -> Any:
                return visit(name, output) if isinstance(output, Tensor) and output.ndim == 4 else output

            hooks.enter_context(model.get_submodule(name).register_forward_hook(hook))
        output = model(*inputs)
    return visit(OUTPUT, output) if OUTPUT in names else output


@torch.no_grad()
def layer_widths(model: Restorer, prepared: Tensor) -> dict[str, int]:
    """The layers that can be tapped, with their channel counts: those that give one feature map in each pass."""
    seen: list[tuple[str, int]] = []

    def record(name: str, features: Tensor) -> Tensor:
        seen.append((name, features.shape[1]))
        return features

    run_tapped(model, [prepared], [name or OUTPUT for name, _ in model.named_modules()], record)
    calls = Counter(name for name, _ in seen)
    return {name: width for name, width in seen if calls[name] == 1}


def width_of(name: str, widths: Mapping[str, int], owner: str) -> int:
    """A tap's channel count. The error lists the outermost layers, since a network has hundreds."""
    if name in widths:
        return widths[name]
    layers = [layer for layer in widths if layer != OUTPUT]
    holders = {layer for layer in layers if sum(other.startswith(f"{layer}.") for other in layers) < len(layers) / 2}
    outermost = [layer for layer in widths if not any(layer.startswith(f"{holder}.") for holder in holders)]
    close = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, widths, n=1, cutoff=0.8))
    raise InputError(
        f"{owner} has no layer {name!r} to tap.{close} Choices: {', '.join(outermost)}, or a layer inside one of them."
    )
