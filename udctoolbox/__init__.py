"""Calibrate, simulate and restore under-display cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from udctoolbox.core.host import keeping_environment
from udctoolbox.core.host import tune_process as tune_process
from udctoolbox.errors import InputError as InputError

if TYPE_CHECKING:
    from udctoolbox.core.modelfile import save as save
    from udctoolbox.core.ranks import sharing as sharing
    from udctoolbox.deploy.exporting import export as export
    from udctoolbox.deploy.importing import import_weights as import_weights
    from udctoolbox.evaluation.leaderboard.ranking import leaderboard as leaderboard
    from udctoolbox.evaluation.scoring import evaluate as evaluate
    from udctoolbox.inference.cost import measure as measure
    from udctoolbox.inference.files import restore_files as restore_files
    from udctoolbox.inference.images import VideoRestorer as VideoRestorer
    from udctoolbox.inference.images import restore as restore
    from udctoolbox.inference.submission import write_submission as write_submission
    from udctoolbox.registry import plugins as plugins
    from udctoolbox.restorers.wrapped import wrap as wrap
    from udctoolbox.training.crops import Crops as Crops
    from udctoolbox.training.launch import distill as distill
    from udctoolbox.training.launch import train as train
    from udctoolbox.training.seeds import train_seeds as train_seeds
    from udctoolbox.workflows.adaptation import adapt as adapt
    from udctoolbox.workflows.aligning import align as align
    from udctoolbox.workflows.calibration import calibrate as calibrate
    from udctoolbox.workflows.checking import check as check
    from udctoolbox.workflows.psf import compare_panels as compare_panels
    from udctoolbox.workflows.psf import make_camera as make_camera
    from udctoolbox.workflows.psf import psf as psf
    from udctoolbox.workflows.synthesis import synthesize as synthesize
    from udctoolbox.zoo.loading import load as load


# Imported on first use, so that `udctool --help` does not wait for torch.
_HOMES = {
    "export": "deploy.exporting",
    "import_weights": "deploy.importing",
    "adapt": "workflows.adaptation",
    "calibrate": "workflows.calibration",
    "measure": "inference.cost",
    "psf": "workflows.psf",
    "compare_panels": "workflows.psf",
    "make_camera": "workflows.psf",
    "synthesize": "workflows.synthesis",
    "evaluate": "evaluation.scoring",
    "leaderboard": "evaluation.leaderboard.ranking",
    "check": "workflows.checking",
    "align": "workflows.aligning",
    "restore_files": "inference.files",
    "write_submission": "inference.submission",
    "restore": "inference.images",
    "VideoRestorer": "inference.images",
    "wrap": "restorers.wrapped",
    "sharing": "core.ranks",
    "plugins": "registry",
    "train": "training.launch",
    "Crops": "training.crops",
    "train_seeds": "training.seeds",
    "distill": "training.launch",
    "load": "zoo.loading",
    "save": "core.modelfile",
}
__all__ = ["InputError", "tune_process", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with keeping_environment():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
