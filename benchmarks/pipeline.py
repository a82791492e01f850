"""What surrounds the model: decoding and encoding in `restore`, and waiting for batches in training.

python benchmarks/pipeline.py restore [MODEL [FRAMES]]
python benchmarks/pipeline.py training CONFIG PAIRS STEPS [KEY=VALUE...]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tuned  # noqa: F401

# isort: split
import torch
from timing import race

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.images import read_image
from udctoolbox.training.batches import Batches
from udctoolbox.training.runner import Trainer


def restoring(name: str = "guided-poled", frames: str = "30") -> None:
    model, runtime, count = ready(name), Runtime(), int(frames)
    with TemporaryDirectory() as path:
        folder = Path(path)
        udctoolbox.synthesize("camera-poled", output=folder, count=min(count, 3))
        files = sorted((folder / "LQ").iterdir())
        for index in range(len(files), count):
            (folder / "LQ" / f"copy{index}.png").write_bytes(files[index % len(files)].read_bytes())
        frame = read_image(files[0])[None].to(model.device)
        contenders = {
            "the model alone": lambda: [runtime(model, frame).shape for _ in range(count)],
            "restore, from files to files": lambda: udctoolbox.restore_files(
                model, folder / "LQ", folder / "out", input_space="linear", overwrite=True
            ),
        }
        race(f"{name} on {count} frames", contenders)


def training(config: str, pairs: str, steps: str, *assignments: str) -> None:
    """Times steps with their own batches, then with one batch over and over. The first half fills the pool.

    A CPU does one thing at a time, so there the time in ``draw`` is the wait itself, and far steadier.
    """
    drawing: list[float] = []
    marks, total, draw, step = [], int(steps), Batches.draw, Trainer.step

    def timed_draw(batches: Batches, step: int, number: int = 0) -> Any:
        started, batch = time.perf_counter(), draw(batches, step, number)
        drawing.append((time.perf_counter() - started) * (total // 2 <= step < total - 1))
        return batch

    def timed_step(trainer: Trainer) -> Any:
        if trainer.state.step in (total // 2, 3 * total // 4, total - 1):
            torch.ones(1, device=trainer.device).item()
            marks.append((trainer.state.step, time.perf_counter()))
        if trainer.state.step == 3 * total // 4 and torch.cuda.is_available():
            batch = draw(trainer.batches, trainer.state.step)
            trainer.batches.draw = lambda *arguments: batch  # type: ignore[method-assign]
        return step(trainer)

    Trainer.step, Batches.draw = timed_step, timed_draw  # type: ignore[method-assign,assignment]
    with TemporaryDirectory() as folder:
        overrides = parse_overrides(assignments) | {"schedule.frozen_bn": 0.0}
        udctoolbox.train(config, data=pairs, val="none", steps=total, work_dir=folder, overrides=overrides)
    if not torch.cuda.is_available():
        whole, count = marks[2][1] - marks[0][1], marks[2][0] - marks[0][0]
        print(f"{config}: {1e3 * whole / count:.1f} ms a step: {sum(drawing) / whole:.1%} on data")
        return
    drawn, fixed = ((end[1] - start[1]) / (end[0] - start[0]) for start, end in (marks[:2], marks[1:]))
    print(f"{config}: {1e3 * drawn:.1f} ms a step, {1e3 * fixed:.1f} on a fixed batch: {1 - fixed / drawn:.1%} on data")


if __name__ == "__main__":
    {"restore": restoring, "training": training}[sys.argv[1]](*sys.argv[2:])
