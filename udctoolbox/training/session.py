"""One process's part in a run that has been set up."""

import shlex
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine import dist

from udctoolbox.core import modelfile
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import move
from udctoolbox.data.pairs import dataset_fingerprint
from udctoolbox.training.batches import Batches, RealFrames, SimulatedFrames
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.hooks import CheckpointHook, LogHook, ValidationHook
from udctoolbox.training.report import caveats, summary, write_outcome
from udctoolbox.training.runner import Trainer
from udctoolbox.training.setup import open_run
from udctoolbox.training.workdir import WorkDir


def run_session(folder: WorkDir, device: torch.device) -> Trainer:
    """Train from the latest checkpoint. Unless stopped early, rank 0 then writes the model, result and report."""
    recipe, parts, splits = open_run(folder)
    settings, task = parts.settings, move(parts.task, device)
    rank, processes = dist.get_dist_info()
    simulated = None
    if parts.simulation:
        parts.simulation.generator.to(device)
        simulated = SimulatedFrames(parts.simulation, task.prepare, settings.simulate.pool, settings.simulate.refresh)
    batches = Batches(settings, RealFrames(splits.train, task.prepare, device), simulated, rank, processes)

    bar, validation = progress_bar(), ValidationHook(splits.val)
    trainer = Trainer(task, batches, settings, folder, device, [LogHook(bar), validation, CheckpointHook()])
    trainer.state.data = dataset_fingerprint(pair.fingerprint for pair in splits.train)
    if checkpoint := load_checkpoint(folder.checkpoints):
        trainer.load_state_dict(checkpoint)
        note(f"Resuming at step {trainer.state.step}.")

    def request_stop() -> None:
        trainer.stop_requested = True

    with _kernels(device, settings.deterministic), stop_on_signal(request_stop):
        trainer.fit_hardware()
        has_kernels = device.type == "cpu" or trainer.state.precision == "bf16"
        task.speed_up(compiled=has_kernels and settings.compiles(device.type))
        state, kind = trainer.state, "simulated" if recipe.demo else "real"
        sources = [f"{len(splits.train)} {kind} pair{'s' * (len(splits.train) > 1)}"] * bool(splits.train)
        sources += [f"generated pairs ({settings.simulated_share:.0%} of each batch)"] * bool(simulated)
        note(f"Training on {' and '.join(sources)}, on {state.hardware} in {state.precision}. Work dir: {folder.path}")
        for text in splits.notes:
            note(text)
        if state.micro_batch * processes < settings.batch_size:
            note(f"Gradients are accumulated over passes of {state.micro_batch} crops, the batch that BatchNorm sees.")
        with bar:
            try:
                trainer.train()
            finally:
                trainer.visualizer.close()

    if trainer.progress < 1:
        command = ["udctool", "train", str(folder.config), "--resume"] + ["--nproc", str(processes)] * (processes > 1)
        note(f"Saved at step {state.step}. To continue: {shlex.join(command)}")
    elif rank == 0:
        modelfile.save(trainer.result_model, folder.model)
        result = write_outcome(trainer, validation, recipe, splits.notes)
        shutil.rmtree(folder.cache, ignore_errors=True)
        for text in (summary(result, task.baseline), *caveats(result, task.baseline)):
            note(text)
    dist.barrier()
    return trainer


@contextmanager
def stop_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call ``stop`` on Ctrl-C or SIGTERM, where the process would have ended. A second Ctrl-C still ends it."""

    def handle(number: int, frame: Any) -> None:
        stop()
        if number == signal.SIGINT and not dist.is_distributed():  # launchers pass the terminal's signal on again
            signal.signal(signal.SIGINT, signal.default_int_handler)
            note("Saving after this step. Press Ctrl-C again to quit without saving.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _kernels(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Choose repeatable GPU kernels, or else the fastest. The CPU's are repeatable already."""
    if device.type != "cuda":
        yield
        return
    backend, filling = torch.backends.cudnn, torch.utils.deterministic
    before = (backend.benchmark, filling.fill_uninitialized_memory, torch.get_deterministic_debug_mode())  # type: ignore[attr-defined]
    backend.benchmark, filling.fill_uninitialized_memory = not deterministic, False  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode("warn" if deterministic else "default")
    try:
        with torch.cuda.device(device):
            yield
    finally:
        backend.benchmark, filling.fill_uninitialized_memory, mode = before  # type: ignore[attr-defined]
        torch.set_deterministic_debug_mode(mode)
