"""Does distillation help a small student? It is trained alone and with each adapter, with the same seeds and steps.

    python benchmarks/distillation.py PAIRS -o FOLDER [--teacher MODEL] [--seeds 0 1 2] [--rows alone output ...]

PAIRS has a training and a validation split. Without --teacher, one is trained first: a U-Net like the student, but
deep enough to see the whole crop. Each run's result goes to FOLDER and is not made again, so the same command continues
after an interruption. At the end, all the results in FOLDER are ranked. Nothing is downloaded.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tuned  # noqa: F401

# isort: split
import udctoolbox
from udctoolbox.config import load_config, override
from udctoolbox.evaluation.results import Result, write_result

OPTIMIZER = dict(type="ConvMuon", lr=3e-3)  # which gets much further than Adam in a short run
L1 = dict(l1=dict(type="L1"))
FEATURE_ADAPTERS = {
    "features": dict(type="FeatureMatching", weight=0.01),
    "pooling-add": dict(type="GlobalPooling", mode="add"),
    "pooling-multiply": dict(type="GlobalPooling", mode="multiply"),
    "conv-add": dict(type="Conv1x1", mode="add"),
    "conv-multiply": dict(type="Conv1x1", mode="multiply"),
}
ROWS = ["alone", "output", "output+features", *FEATURE_ADAPTERS, "output+pooling-add"]


def last_stages(model: dict[str, Any]) -> list[str]:
    """A network's last three stages, from coarse to fine."""
    if model["type"] == "PhoneUNet":
        levels = len(model["widths"])
        return [f"unet.encoder.{levels - 1}", *(f"unet.decoder.{level}" for level in range(levels - 1))][-3:]
    if model["type"] in ("Guided", "WholeFrameGuided"):
        levels = len(model["widths"])
        return [f"encoders.{levels - 1}", *(f"decoders.{level}" for level in reversed(range(levels - 1)))][-3:]
    known = {"Restormer": ["bottleneck", "decoders.0", "decoders.1"], "DWFormer": ["stages.2", "stages.3", "stages.4"]}
    if model["type"] not in known:
        raise SystemExit(f"Add the layers of {model['type']} to last_stages.")
    return known[model["type"]]


def unet(widths: list[int]) -> dict[str, Any]:
    return dict(type="PhoneUNet", widths=widths)


def train(options: argparse.Namespace, seed: int, steps: int, **changes: Any) -> tuple[Any, Result]:
    """A run of the config distill_phone with another model, task and optimiser."""
    config = load_config("distill_phone") | dict(task=dict(type="Supervised", losses=L1), optimizer=OPTIMIZER) | changes
    shared = dict(batch_size=options.batch_size, crop_size=options.crop_size, flips=True, deterministic=False)
    config = override(config, shared | {"validations": 1, "data.space": options.space})
    with TemporaryDirectory() as folder:
        run = udctoolbox.train(
            config, data=options.pairs, steps=steps, seed=seed, work_dir=folder, device=options.device
        )
        assert run.result
        return udctoolbox.load(run.model), run.result


def keep(result: Result, path: Path) -> None:
    write_result(result, path)
    scores = " ".join(f"{image['psnr']:.3f}" for image in result["images"])
    print(f"{path.stem}: {result['mean']['psnr']:.3f} dB in {result['training']['seconds']} s ({scores})", flush=True)


def find_teacher(options: argparse.Namespace) -> str:
    """The teacher's name or file. Its score joins the results."""
    source = options.teacher or options.output / "teacher.safetensors"
    if not (options.teacher or source.exists()):
        udctoolbox.save(train(options, 0, options.teacher_steps, model=unet(options.teacher_widths))[0], source)
    result = udctoolbox.evaluate(source, options.pairs, split="val", device=options.device)
    write_result(result, options.output / "teacher.json")
    return str(source)


def train_students(options: argparse.Namespace, teacher: str) -> None:
    student = unet(options.student_widths)
    taps = list(zip(last_stages(student), last_stages(udctoolbox.load(teacher).config()), strict=True))
    adapters = {name: adapter | dict(taps=taps) for name, adapter in FEATURE_ADAPTERS.items()}
    adapters["output"] = dict(type="OutputMatching", losses=L1)
    for row, seed in product(options.rows, options.seeds):
        if not (path := options.output / f"{row}.{seed}.json").exists():
            chosen = {name: adapters[name] for name in row.split("+") if name != "alone"}
            task = dict(type="Distillation", teacher=dict(load=teacher), losses=L1, adapters=chosen)
            keep(train(options, seed, options.steps, model=student, **(dict(task=task) if chosen else {}))[1], path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--output", "-o", type=Path, required=True)
    parser.add_argument("--teacher", help="a restorer that has not seen the validation pairs")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--student-widths", type=int, nargs="+", default=[32, 48, 88])
    parser.add_argument("--teacher-widths", type=int, nargs="+", default=[48, 64, 96, 128, 192])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--teacher-steps", type=int, default=10_000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--crop-size", type=int, default=288)
    parser.add_argument("--space", choices=["srgb", "linear"], default="srgb")
    parser.add_argument("--device")
    options = parser.parse_args()
    train_students(options, find_teacher(options))
    results = sorted(options.output.glob("*.json"))
    print(udctoolbox.leaderboard([f"{path.name.partition('.')[0]}={path}" for path in results]).markdown())


if __name__ == "__main__":
    main()
