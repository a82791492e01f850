"""Calibrate, simulate and restore under-display cameras."""

import ctypes
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from udctoolbox.errors import InputError as InputError

if TYPE_CHECKING:
    from udctoolbox.calibration.datasets import calibrate as calibrate
    from udctoolbox.evaluation.leaderboard import leaderboard as leaderboard
    from udctoolbox.evaluation.scoring import evaluate as evaluate
    from udctoolbox.inference.cost import measure as measure
    from udctoolbox.inference.folders import restore_files as restore_files
    from udctoolbox.inference.images import restore as restore
    from udctoolbox.inference.submission import write_submission as write_submission
    from udctoolbox.modelfile import save as save
    from udctoolbox.registry import plugins as plugins
    from udctoolbox.training.launch import distill as distill
    from udctoolbox.training.launch import train as train
    from udctoolbox.workflows.adaptation import adapt as adapt
    from udctoolbox.workflows.checking import check as check
    from udctoolbox.workflows.exporting import export as export
    from udctoolbox.workflows.importing import import_weights as import_weights
    from udctoolbox.workflows.psf import psf as psf
    from udctoolbox.workflows.synthesis import synthesize as synthesize
    from udctoolbox.zoo.loading import load as load

# torch reads these when it starts. Huge pages spare a frame's tensors thousands of page faults, and threads that spin
# for long while they wait slow everything down tenfold as soon as another program shares the cores.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# glibc hands blocks over 32 MB back to the system, which must clear them again for the next layer: a fifth of a frame's
# time. Here it keeps those up to 128 MB (M_MMAP_THRESHOLD), while at most 512 MB are spare (M_TRIM_THRESHOLD).
if sys.platform == "linux" and not os.environ.keys() & {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"}:
    _mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if _mallopt and _mallopt(-3, 128 << 20):  # if that is refused, the second alone would do harm
        _mallopt(-1, 512 << 20)

# Imported on first use, so that `udctool --help` does not wait for torch.
_HOMES = {
    "export": "workflows.exporting",
    "import_weights": "workflows.importing",
    "adapt": "workflows.adaptation",
    "calibrate": "calibration.datasets",
    "measure": "inference.cost",
    "psf": "workflows.psf",
    "synthesize": "workflows.synthesis",
    "evaluate": "evaluation.scoring",
    "leaderboard": "evaluation.leaderboard",
    "check": "workflows.checking",
    "restore_files": "inference.folders",
    "write_submission": "inference.submission",
    "restore": "inference.images",
    "plugins": "registry",
    "train": "training.launch",
    "distill": "training.launch",
    "load": "zoo.loading",
    "save": "modelfile",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
