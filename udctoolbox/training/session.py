"""One process's part in a run that has been set up."""

import shlex
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch
from mmengine import dist

from udctoolbox.core import modelfile
from udctoolbox.core.console import note, progress_bar
from udctoolbox.training.batches import Batches, RealFrames, SimulatedFrames
from udctoolbox.training.hooks import REFUSED, LogHook, build_hook
from udctoolbox.training.report import caveats, summary, write_outcome
from udctoolbox.training.runner import Trainer
from udctoolbox.training.setup import Setup


def run_session(setup: Setup) -> Trainer:
    """Train from the latest checkpoint. Unless interrupted, rank 0 then writes the model, result and report."""
    settings, task, splits, folder, device = setup.settings, setup.task, setup.splits, setup.folder, setup.device
    rank, processes = dist.get_dist_info()
    simulated = None
    if setup.simulation:
        simulated = SimulatedFrames(setup.simulation, task.prepare, settings.simulate.pool, settings.simulate.refresh)
    real = RealFrames(splits.train, task.prepare, device)
    crop_cell = getattr(task.model, "crop_cell", None)
    batches = Batches(settings, real, simulated, rank, processes, task.overview_cell, crop_cell)
    # A run that an earlier release started may name a refused hook, which did nothing there.
    hooks = [build_hook(entry) for entry in settings.custom_hooks if entry["type"] not in REFUSED]
    bar = progress_bar()
    trainer = Trainer(setup, batches, [LogHook(bar), *hooks])

    with closing(trainer), _kernels(device, settings.deterministic), stop_on_signal(trainer.request_stop):
        trainer.call_hook("before_run")
        if setup.checkpoint:
            trainer.continue_from(setup.checkpoint)
            setup.checkpoint = None  # frees its memory
            note(f"Resuming at step {trainer.state.step}.")
        state = trainer.state
        state.data, state.contents = splits.fingerprint, splits.contents()
        trainer.fit_hardware()
        has_kernels = device.type == "cpu" or state.precision == "bf16"
        task.speed_up(compiled=has_kernels and settings.compiles(device.type))
        kind = "simulated" if setup.record.demo else splits.kinds[0]
        data = [f"{len(splits.train)} {kind} pair{'s' * (len(splits.train) > 1)}"] * bool(splits.train)
        data += [f"generated pairs ({settings.simulated_share:.0%} of each batch)"] * bool(simulated)
        note(f"Training on {' and '.join(data)}, on {state.hardware} in {state.precision}. Work dir: {folder.path}")
        for text in splits.notes:
            note(text)
        if state.micro_batch * processes < settings.batch_size:
            note(f"Gradients are accumulated over micro-batches of {state.micro_batch}, BatchNorm's batch size.")
        if splits.val and state.step == 0:
            state.start = trainer.val_loop.score()
        with bar:
            trainer.train_loop.run()
        trainer.call_hook("after_run")

    if not trainer.finished:
        command = ["udctool", "train", str(folder.config), "--resume"] + ["--nproc", str(processes)] * (processes > 1)
        note(f"Saved at step {state.step}. To continue: {shlex.join(command)}")
    elif rank == 0:
        if trainer.progress < 1:
            note(f"A hook ended the run early, at step {state.step}.")
        trainer.model.load_state_dict(trainer.saved_weights)
        folder.check_outputs(make_way=True)
        modelfile.save(trainer.result_model, folder.model, by="train")
        result = write_outcome(trainer, setup)
        folder.remove_cache()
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
