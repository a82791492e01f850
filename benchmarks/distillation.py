"""What each distillation adapter adds: one student, the same seed and steps, scored on held-out pairs.

    python benchmarks/distillation.py TEACHER TRAIN_PAIRS HELD_OUT_PAIRS --steps 3000 [--rows alone output ...]

Prints a JSON line for each row. Rows are independent, so they can run as parallel processes. None needs a download.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tuned  # noqa: F401

# isort: split
import udctoolbox
from udctoolbox.config import load_config
from udctoolbox.errors import DivergedError

# Stages on the way down, the bottleneck, and stages on the way up.
STAGES = {
    "PhoneUNet": ["unet.encoder.0", "unet.encoder.1", "unet.encoder.2", "unet.decoder.0", "unet.decoder.1"],
    "Restormer": ["encoders.1", "encoders.2", "bottleneck", "decoders.0", "decoders.1"],
    "DWFormer": ["stages.0", "stages.1", "stages.2", "stages.3", "stages.4"],
}
FEATURE_ADAPTERS = {
    "pooling-add": dict(type="GlobalPooling", mode="add"),
    "pooling-multiply": dict(type="GlobalPooling", mode="multiply"),
    "conv-add": dict(type="Conv1x1", mode="add"),
    "conv-multiply": dict(type="Conv1x1", mode="multiply"),
    "features": dict(type="FeatureMatching", weight=0.01),
}
ROWS = ["teacher", "alone", *FEATURE_ADAPTERS, "output", "output+features", "output+pooling-add"]
STUDENTS = {"phone": "distill_phone", "lite": "distill_lite"}


def stages(kind: str, arguments: dict[str, Any]) -> list[str]:
    if kind == "Guided":
        last = len(arguments["widths"]) - 2
        return ["encoders.0", "encoders.1", "encoders.2", f"decoders.{last - 1}", f"decoders.{last}"]
    if kind not in STAGES:
        raise SystemExit(f"Add the layers of {kind} to STAGES.")
    return STAGES[kind]


def run_row(row: str, options: argparse.Namespace) -> dict[str, Any]:
    if row == "teacher":
        result = udctoolbox.evaluate(options.teacher, data=options.held_out, device=options.device)
        return {**result["mean"], "input_psnr": result["input"]["psnr"]}
    config, teacher = load_config(STUDENTS[options.student]), udctoolbox.load(options.teacher)
    adapters = {}
    for name in row.split("+"):
        if name == "output":
            adapters[name] = config["task"]["adapters"]["output"]
        elif name != "alone":
            layers = (stages(model["type"], model) for model in (config["model"], teacher.config()))
            adapters[name] = FEATURE_ADAPTERS[name] | dict(taps=list(zip(*layers, strict=True)))
    config["task"]["adapters"] = adapters
    config |= dict(batch_size=options.batch_size, crop_size=options.crop_size, validations=1, deterministic=False)
    with TemporaryDirectory() as folder:
        try:
            run = udctoolbox.distill(
                config,
                teacher,
                data=options.train,
                val=options.held_out,
                steps=options.steps,
                seed=options.seed,
                work_dir=folder,
                device=options.device,
            )
        except DivergedError as error:
            return {"diverged": str(error)}
    assert run.result
    training = {key: run.result["training"][key] for key in ("steps", "seconds", "hardware", "precision")}
    leaked = {"teacher_saw": seen} if (seen := run.result["seen_in_training"]) else {}
    return {**run.result["mean"], "input_psnr": run.result["input"]["psnr"], **training, **leaked}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("teacher", help="a Restormer, DWFormer or Guided that has not seen the held-out pairs")
    parser.add_argument("train", type=Path)
    parser.add_argument("held_out", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--student", choices=STUDENTS, default="phone", help="lite needs a Guided teacher")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--crop-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    options = parser.parse_args()
    for row in options.rows:
        label = {"row": row, "student": options.student, "seed": options.seed}
        print(json.dumps(label | run_row(row, options)), flush=True)


if __name__ == "__main__":
    main()
