"""Checkpoints that are written whole and read without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from udctoolbox.core.console import note
from udctoolbox.core.files import atomic_path
from udctoolbox.errors import InputError
from udctoolbox.io.images import natural_order

FORMAT = 2
_KEPT = 2


def _listed(folder: Path) -> list[Path]:
    """The run's own checkpoints, and not a copy that the user has named ``step_100_best.pt``."""
    return sorted((p for p in folder.glob("step_*.pt") if p.stem[5:].isdecimal()), key=natural_order)


def save_checkpoint(folder: Path, step: int, state: dict[str, Any]) -> None:
    """Older checkpoints go only once the new one is on the disk."""
    torch.save({"format": FORMAT, **state}, content := io.BytesIO())  # torch's own writer hides a full disk's error
    content.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(content):
        raise InputError(f"A hook put {unsafe[0]} in the checkpoint, which may hold only tensors and plain values.")
    with atomic_path(folder / f"step_{step}.pt") as partial:
        partial.write_bytes(content.getbuffer())
    for stale in (*_listed(folder)[:-_KEPT], *folder.glob(".partial-*")):
        stale.unlink()


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The latest checkpoint that can be read, or ``None`` if the run was stopped before its first."""
    paths = _listed(folder)
    for path in reversed(paths):
        try:
            state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            note(f"{path} is damaged.")
            continue
        if state.get("format") == 1:  # it held each network's weights under a key of its own
            networks = {key[8:]: state.pop(key) for key in list(state) if key.startswith("network.")}
            state["state_dict"] = {f"{name}.{k}": v for name, weights in networks.items() for k, v in weights.items()}
            state["meta"] = {"epoch": 0, "iter": state["state"]["step"]}
        elif state.get("format") != FORMAT:
            raise InputError(f"{path} is not a checkpoint that this release can read.")
        return state
    if paths:
        raise InputError(f"No checkpoint in {folder} can be read. Start again in another --work-dir.")
    return None
