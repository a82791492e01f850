"""The model file: safetensors weights whose metadata says how to build the model around them."""

import json
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise

from udctoolbox.core.budget import Budget
from udctoolbox.core.component import Model, ModelInfo, stored_info
from udctoolbox.core.files import PathLike, atomic_path
from udctoolbox.core.migrations import migrate_config
from udctoolbox.core.seeding import seeded
from udctoolbox.errors import InputError
from udctoolbox.registry import GENERATORS, RESTORERS

FORMAT = 2
METADATA_KEY = "udctoolbox"
_REGISTRIES = {registry.name: registry for registry in (RESTORERS, GENERATORS)}


def save(model: Model, path: PathLike, *, half: bool = False, by: str | None = None) -> Path:
    """Write a restorer or a generator, with its ``info``, to one self-describing file.

    ``half`` stores trainable parameters as float16, which halves a network's file; buffers keep their precision.
    A file at ``path`` is replaced, unless ``by`` names a command that did not write it.
    """
    if not isinstance(model, Model):
        raise InputError(f"To save {type(model).__name__}, make it a registered subclass of Restorer or Generator.")
    header = {"format": FORMAT, "kind": model.registry.name, "config": model.config(), "info": stored_info(model)}
    trained = ((name, weight) for name, weight in model.named_parameters() if half and weight.requires_grad)
    halved = {name for name, weight in trained if weight.half().isfinite().all()}  # float16 ends at 65,504
    tensors = {
        name: tensor.to("cpu", torch.float16 if name in halved else None).clone(memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    with atomic_path(path, by=by) as partial:
        partial.write_bytes(serialise(tensors, {METADATA_KEY: json.dumps(header)}))
    return Path(path)


def is_model_file(path: PathLike) -> bool:
    """Whether a file describes its model, as bare weights do not."""
    with suppress(SafetensorError, OSError), safe_open(path, "pt") as file:
        return METADATA_KEY in (file.metadata() or {})
    return False


def read(path: PathLike) -> Model:
    """Build the model in a file, on the CPU and in eval mode. Only registered types are built; no code is run."""
    foreign = f"{path} is not a udctoolbox model file"
    remedy = "Use a zoo name, or a .safetensors file that udctool wrote."
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (not a dict)
        if header["format"] > FORMAT:
            raise InputError(f"it has format {header['format']}, and this release reads up to {FORMAT}. Upgrade.")
        with seeded("initial weights"), Budget(tensors):
            model: Model = _REGISTRIES[header["kind"]].build(migrate_config(header["config"], header["format"]))
        model.info = ModelInfo(**header["info"])
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except SafetensorError as error:
        raise InputError(f"{foreign}: it is cut short or in another format ({error}). {remedy}") from error
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{foreign}: it does not describe its model. {remedy}") from error
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"The weights in {path} do not fit the {type(model).__name__} that it describes.") from error
    return model.eval()
