"""``udctool import``: bare weights into a model file, without running any code from them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from udctoolbox.core import modelfile
from udctoolbox.core.budget import Budget
from udctoolbox.core.component import ModelInfo
from udctoolbox.core.files import PathLike, check_output
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.io.colour import check_space
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net")


@seeded("import")
def import_weights(
    weights: PathLike,
    output: PathLike,
    *,
    model: Mapping[str, Any] | None = None,
    input_space: str = "linear",
    licence: str = "unspecified",
) -> Restorer:
    """Save a .pth or .safetensors state dict as a model file.

    ``model`` is the restorer's config. Without it, each registered restorer is asked whether it knows the weights.
    """
    check_space(input_space)
    output = check_output(output, ".safetensors", new=True)
    state = _read_state(Path(weights))
    if model:
        try:
            with Budget(state):
                restorer: Restorer = RESTORERS.build(model)
        except InputError as error:
            raise InputError(f"Cannot import {weights}: {error}") from error
        try:
            restorer.load_state_dict(state)
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()[:200]
            raise InputError(f"The weights in {weights} do not fit this {model['type']}. {first}") from error
    else:
        found = {name: known for name in RESTORERS.names() if (known := RESTORERS.get(name).recognise(state))}
        if len(found) != 1:
            which = f"They fit {' and '.join(found)}" if found else "They fit no restorer at its default size"
            raise InputError(
                f"Cannot tell what the weights in {weights} are. {which}. Give --type NAME and --set ARGUMENT=VALUE, "
                "or install the plugin udctool-spandrel for community checkpoints."
            )
        (restorer,) = found.values()
    restorer.info = ModelInfo("srgb" if input_space == "srgb" else "linear", licence=licence)
    modelfile.save(restorer, output)
    return restorer.eval()


def _read_state(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if modelfile.is_model_file(path):  # importing it would lose its colour space, and the pairs that it has seen
        raise InputError(f"{path} is a model file already. Every command takes it as it is.")
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        state = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # damage surfaces in the zip reader or the unpickler, as almost any type
        raise InputError(
            f"{path} is cut short or damaged, or holds more than tensors, and loading that could run code. "
            "Save the weights alone, with torch.save(model.state_dict(), ...)."
        ) from error
    if isinstance(state, Mapping):
        state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    if not (isinstance(state, Mapping) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise InputError(f"{path} holds no state dict.")
    return {str(key).removeprefix("module.").removeprefix("_orig_mod."): value for key, value in state.items()}
