"""Trains a model of the zoo, or the same model without one pair, to score that pair for the model's card.

    python recipes/train_zoo.py KIND PAIRS PHOTOS OUT [--without PAIR] [--steps N]

PAIRS is one camera's folder of pairs, named Toled or Poled. Run `guided` first: the other kinds use it or its camera.
Each run writes OUT/KIND-CAMERA[-without-PAIR].safetensors, and beside it a .json with any held-out pair's scores.
Then `python recipes/write_index.py OUT` updates the package. The batches are sized for a GPU.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import udctoolbox

LICENCE = "research use only (UDC 2020)"
STEPS = dict(guided=2_000, lite=3_000, phone=3_000, dwformer=1_500)
LARGE_BATCHES = {"batch_size": 16, "crop_size": 256, "deterministic": False}
POOL = {"simulate.pool": 32, "simulate.refresh": 10}
GUIDED = {"task.overview_rate": 0.05, "optimizer.lr": 7e-4}
STUDENT = {"simulate.ratio": 0.9, "simulate.refresh": 20, "task.adapters.output": None}
DWFORMER = {
    "batch_size": 8,
    "crop_size": 192,
    "deterministic": False,
    "optimizer": dict(type="AdamW", lr=2e-3, betas=(0.9, 0.99)),
    "ema_decay": 0.99,
    "simulate": dict(ratio=0.8, own_scenes=0.4, lamps=0.3, exposure=0.2, jpeg=0.1, pool=32, refresh=25),
}


def make(options: argparse.Namespace, suffix: str, work_dir: Path) -> Path:
    kind, exclude = options.kind, [options.without] * bool(options.without)
    output, guided, camera = (options.out / f"{name}-{suffix}.safetensors" for name in (kind, "guided", "camera"))
    shared: dict[str, Any] = dict(steps=options.steps, work_dir=work_dir / "run")
    if kind == "guided":
        shared |= dict(exclude=exclude, input_space="linear", licence=LICENCE, photos=options.photos)
        done = udctoolbox.adapt(options.pairs, output, overrides=LARGE_BATCHES | POOL | GUIDED, **shared)
        udctoolbox.save(udctoolbox.load(done.camera), camera)
        return output
    udctoolbox.align(options.pairs, work_dir / "pairs", exclude=exclude)
    shared |= dict(data=work_dir / "pairs", val="none")
    photos = {"simulate.photos": str(options.photos)}
    if kind == "dwformer":
        overrides: dict[str, Any] = DWFORMER | photos
        if suffix.startswith("poled"):  # crops do not show where its haze comes from
            overrides["model"] = dict(type="Inverted", camera=dict(load=str(camera)), network=dict(type="DWFormer"))
        run = udctoolbox.train("dwformer_quick", generator=camera, overrides=overrides, **shared)
    else:
        config = "distill_lite" if kind == "lite" else "distill_phone_guided"
        run = udctoolbox.distill(config, guided, overrides=LARGE_BATCHES | POOL | STUDENT | photos, **shared)
    model = udctoolbox.load(run.model)
    model.info = replace(model.info, licence=LICENCE)
    return udctoolbox.save(model, output, half=True)


def describe(model: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The run's size, any held-out pair's scores, and how well the camera predicts that pair's degraded frame."""
    from udctoolbox.camera.model import camera_in
    from udctoolbox.data.layouts import find_pairs
    from udctoolbox.metrics.fidelity import PSNR
    from udctoolbox.workflows.held_out import score_pair

    pairs = {pair.name: pair for pair in find_pairs(options.pairs)}
    facts: dict[str, Any] = {"steps": options.steps, "pairs": len(pairs) - bool(options.without)}
    if options.without:
        pair = pairs.pop(options.without)
        facts |= asdict(score_pair(model, pair, list(pairs.values()), options.out / "held_out" / model.stem, None))
        if camera := camera_in(udctoolbox.load(model)):
            degraded, clean = (half[None] for half in pair.tensors())
            facts["prediction"] = PSNR()(camera.optics.predict(clean).clamp(0, 1), degraded).item()
    return facts


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=STEPS)
    for name in ("pairs", "photos", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--without", help="the pair to hold out and score")
    parser.add_argument("--steps", type=int)
    options = parser.parse_args(arguments)
    options.steps = options.steps or STEPS[options.kind]
    udctoolbox.tune_process()
    suffix = options.pairs.name.lower() + f"-without-{options.without}" * bool(options.without)
    with TemporaryDirectory() as work_dir:
        model = make(options, suffix, Path(work_dir))
    model.with_suffix(".json").write_text(text := json.dumps(describe(model, options), default=str))
    print(model.stem, text)


if __name__ == "__main__":
    main()
