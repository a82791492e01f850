"""Training one config several times, to tell what is due to the method from what is due to the seed."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from udctoolbox.config import Config, find_modules, import_custom
from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError
from udctoolbox.evaluation.leaderboard.lineup import seed_runs
from udctoolbox.training.launch import Run, train
from udctoolbox.training.request import Request
from udctoolbox.training.settings import parse
from udctoolbox.training.workdir import WorkDir


def train_seeds(
    config: PathLike | Config,
    seeds: int,
    *,
    work_dir: PathLike | None = None,
    seed: int | None = None,
    resume: bool = False,
    using: Callable[..., Run] = train,
    **options: Any,
) -> list[Run]:
    """Train with ``seeds`` successive seeds, each in a folder ``seed-N`` of the work dir. Options are as in ``train``.

    The work dir is one entry of a leaderboard. If a run is stopped, it is the last of those returned.
    """
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1, not {seeds}.")
    import_custom(find_modules(options.get("plugins", ())))
    request = Request(config, dict(options.get("overrides") or {}), options.get("demo", False))
    first = parse(request.resolve()).seed if seed is None else seed
    existed = work_dir is not None and Path(work_dir).exists()
    root = _root(work_dir, request.name, resume)
    if not resume and all(WorkDir(root / f"seed-{first + index}").result.exists() for index in range(seeds)):
        raise InputError(f"The seeds in {root} are finished. Choose another --work-dir.")  # only torchrun gets here
    runs = []
    try:
        for number in range(first, first + seeds):
            note(f"Seed {number}, {number - first + 1} of {seeds}.")
            folder = WorkDir(root / f"seed-{number}")
            # Under torchrun, a restart passes through the seeds that are finished.
            again = folder.has_record() and (resume or "TORCHELASTIC_RUN_ID" in os.environ)
            runs.append(using(config, work_dir=folder.path, seed=number, resume=again, **options))
            if runs[-1].result is None:
                note("To continue with the other seeds too, repeat your command with --resume.")
                return runs
    finally:
        if not existed and "TORCHELASTIC_RUN_ID" not in os.environ:
            with suppress(OSError):  # a job that could not start leaves no trace
                root.rmdir()
    if len(scores := [run.result["mean"]["psnr"] for run in runs if run.result and run.result["images"]]) > 1:
        note(
            f"PSNR over {seeds} seeds: {fmean(scores):.2f} ± {stdev(scores):.2f} dB. "
            f"To compare it with others: {shlex.join(['udctool', 'leaderboard', str(root)])} ..."
        )
    return runs


def _root(work_dir: PathLike | None, name: str, resume: bool) -> Path:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if work_dir is None:
            raise InputError("Under torchrun, --seeds needs a --work-dir.")
        return Path(work_dir)
    if not resume:
        return WorkDir.create(work_dir, name).path
    if not seed_runs(root := WorkDir.latest(work_dir, name)):
        raise InputError(f"There are no seeds to resume in {root}. Name their folder with --work-dir.")
    return root
