"""``train`` and ``distill``: one process, several on this machine, or one of torchrun's."""

import json
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed
import torch.multiprocessing

from udctoolbox.config import Config, find_modules, import_custom
from udctoolbox.core.console import console
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike
from udctoolbox.core.host import keeping_environment
from udctoolbox.core.ranks import process_group
from udctoolbox.errors import DivergedError, InputError
from udctoolbox.evaluation.results import Result, ShownResult, result_html
from udctoolbox.training import opening
from udctoolbox.training.loaded import OPTIONS
from udctoolbox.training.request import Request
from udctoolbox.training.runner import Ending
from udctoolbox.training.session import run_session, stop_on_signal
from udctoolbox.training.setup import Setup, open_run
from udctoolbox.training.workdir import WorkDir
from udctoolbox.zoo.loading import ModelLike


@dataclass(frozen=True)
class Run:
    """Where a run's files are."""

    work_dir: Path
    model: Path
    report: Path
    result: Result | None
    """The content of ``result.json``, or ``None`` if the run was stopped before its end."""
    interrupted: bool = False
    """Whether a signal stopped the run, as opposed to ``stop_after``."""

    def _repr_html_(self) -> str | None:
        return result_html(self.result, f"Model: {self.model}", f"Report: {self.report}") if self.result else None


@keeping_environment()
def train(
    config: PathLike | Config,
    *,
    data: PathLike | None = None,
    val: PathLike | None = None,
    teacher: ModelLike | None = None,
    pretrained: ModelLike | None = None,
    restorer: ModelLike | None = None,
    generator: ModelLike | None = None,
    photos: PathLike | None = None,
    demo: bool = False,
    steps: int | None = None,
    work_dir: PathLike | None = None,
    seed: int | None = None,
    resume: bool = False,
    nproc: int = 1,
    overrides: Mapping[str, Any] | None = None,
    plugins: Sequence[PathLike] = (),
    device: Device = None,
) -> Run:
    """Run a training config, given as a path, a bundled name or a dict. ``overrides`` has dotted keys, as ``--set``.

    ``restorer`` is the frozen one in MPGNet's loss; ``generator`` simulates training pairs, from ``photos`` if given.
    ``teacher`` is for distillation; ``pretrained`` is the U-Net that a diffusion config starts from.
    ``plugins`` are files or modules that join the config's ``custom_imports``.
    With ``nproc`` above 1, a script must call this under ``if __name__ == "__main__":``.
    """
    options: dict[str, Any] = {"data.train": data, "data.val": val, "simulate.photos": photos}
    options |= {"steps": steps, "seed": seed}
    for option, model in dict(teacher=teacher, pretrained=pretrained, restorer=restorer, generator=generator).items():
        options[f"{OPTIONS[option]}.load"] = model
    changes = dict(overrides or {}) | {key: value for key, value in options.items() if value is not None}
    chosen = pick_device(device)
    if nproc < 1 or (chosen.type == "cuda" and nproc > torch.cuda.device_count()):
        raise InputError(f"--nproc must be at least 1, and on GPUs at most their number, but is {nproc}.")

    import_custom(modules := find_modules(plugins))
    request, world = Request(config, changes, demo, work_dir, modules), int(os.environ.get("WORLD_SIZE", "1"))
    if world > 1 and nproc > 1:
        raise InputError("--nproc has no effect here: torchrun has started the processes. Use its --nproc-per-node.")

    if int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0")) and work_dir is None and not resume:
        raise InputError("With --max-restarts, name a --work-dir, so that restarted processes find their run.")

    def set_up() -> Setup:
        if _continues(work_dir, resume):
            return opening.resume(request, held, torch.device("cpu") if nproc > 1 else chosen)
        return opening.start(request, held, chosen, max(nproc, world), on_cpu=nproc > 1)

    with ExitStack() as held:
        if world > 1:
            chosen = _own_device(chosen, int(os.environ["LOCAL_RANK"]))
            try:
                own: Setup | InputError | None = set_up() if os.environ["RANK"] == "0" else None
            except InputError as error:
                own = error
            folder, ending = _join(own, chosen)
        elif nproc > 1:
            ending = _spawn(folder := set_up().folder, chosen, nproc)
        else:
            trainer = run_session(set_up())
            folder, ending = trainer.folder, trainer.ending
        result: Any = ShownResult(json.loads(folder.result.read_text("utf-8"))) if ending == "finished" else None
    return Run(folder.path, folder.model, folder.report, result, ending == "interrupted")


def distill(config: PathLike | Config, teacher: ModelLike | None = None, **options: Any) -> Run:
    """Run a distillation config with a frozen ``teacher``. The options are those of ``train``."""
    import_custom(find_modules(options.get("plugins", ())))
    task = Request(config, dict(options.get("overrides") or {})).resolve().get("task")
    if not isinstance(task, dict) or "teacher" not in task:
        raise InputError("This config has no task.teacher. Run it with `udctool train`, or start from distill_phone.")
    return train(config, teacher=teacher, **options)


def _continues(work_dir: PathLike | None, resume: bool) -> bool:
    """Whether to resume. torchrun repeats one command after a failure, so there the work dir's state decides."""
    if work_dir is None or "TORCHELASTIC_RUN_ID" not in os.environ:
        return resume
    folder = WorkDir(work_dir)
    return folder.has_record() and (resume or not folder.result.exists())


def _own_device(device: torch.device, local_rank: int) -> torch.device:
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", local_rank))
    return device


def _join(own: Setup | WorkDir | InputError | None, device: torch.device, **group: Any) -> tuple[WorkDir, Ending]:
    """Take part in a process group. Rank 0 tells the others its work dir, or why the run could not be set up."""
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    with process_group(backend, timedelta(hours=2), **group):
        outcome: list[Any] = [own.folder if isinstance(own, Setup) else own]
        torch.distributed.broadcast_object_list(outcome)
        if isinstance(folder := outcome[0], InputError):
            raise folder
        ready = own if isinstance(own, Setup) else open_run(folder, folder.read_record(), device)
        return folder, run_session(ready).ending


def _spawn(folder: WorkDir, device: torch.device, nproc: int) -> Ending:
    outcomes = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as meeting:
        arguments = (folder, device, nproc, (Path(meeting) / "store").as_uri(), outcomes)
        workers = torch.multiprocessing.spawn(_worker, arguments, nproc, join=False)
        assert workers

        def pass_on() -> None:
            for process in workers.processes:
                process.terminate()  # SIGTERM, at which they save

        try:
            with stop_on_signal(pass_on):
                while not workers.join(grace_period=5):
                    pass
        except torch.multiprocessing.ProcessRaisedException:
            if outcomes.empty():  # otherwise a rank has failed only because another gave up with a clear error
                raise
        except torch.multiprocessing.ProcessExitedException as error:
            if error.exit_code != -signal.SIGTERM:
                raise
            return "interrupted"  # before the first step
        finally:
            for process in workers.processes:
                process.kill()
    outcome: Ending | Exception = outcomes.get()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _worker(rank: int, folder: WorkDir, device: torch.device, nproc: int, store: str, outcomes: Any) -> None:
    console.quiet = rank > 0
    torch.set_num_threads(max(1, torch.get_num_threads() // nproc))
    try:
        outcomes.put(_join(folder, _own_device(device, rank), init_method=store, rank=rank, world_size=nproc)[1])
    except (InputError, DivergedError) as error:
        outcomes.put(error)
