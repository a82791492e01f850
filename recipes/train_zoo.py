"""Trains a model of the zoo, or the same model without one pair, to score that pair for the model's card.

    python recipes/train_zoo.py KIND PAIRS OUT [--without PAIR] [--steps N]

PAIRS is one camera's folder of pairs, named Toled or Poled. Run `guided` first: the other kinds use its camera.
Each run writes OUT/KIND-CAMERA[-without-PAIR].safetensors and, with a held-out pair, its scores as .json.
Then `python recipes/write_index.py OUT` updates the package.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import udctoolbox

LICENCE = "research use only (UDC 2020)"
STEPS = dict(guided=4_000, lite=6_000, dwformer=2_000)
DWFORMER = {
    "batch_size": 8,
    "crop_size": 192,
    "optimizer": dict(type="AdamW", lr=2e-3, betas=(0.9, 0.99)),
    "ema_decay": 0.99,
    "compile": True,
    "simulate": dict(ratio=0.75, own_scenes=0.5, pool=32, refresh=25),
}


def make(options: argparse.Namespace, suffix: str, work_dir: Path) -> Path:
    kind, exclude = options.kind, [options.without] * bool(options.without)
    output, guided, camera = (options.out / f"{name}-{suffix}.safetensors" for name in (kind, "guided", "camera"))
    shared: dict[str, Any] = dict(steps=options.steps or STEPS[kind], work_dir=work_dir / "run")
    if kind == "guided":
        done = udctoolbox.adapt(options.pairs, output, exclude=exclude, input_space="linear", licence=LICENCE, **shared)
        udctoolbox.save(udctoolbox.load(done.camera), camera)
        return output
    udctoolbox.align(options.pairs, work_dir / "pairs", exclude=exclude)
    shared |= dict(data=work_dir / "pairs", val="none")
    if kind == "lite":
        run = udctoolbox.distill("distill_lite", guided, **shared)
    else:  # on P-OLED, at this learning rate, the run diverges as soon as BatchNorm is frozen
        overrides = DWFORMER | ({"schedule.frozen_bn": 0.0} if suffix.startswith("poled") else {})
        run = udctoolbox.train("dwformer_quick", generator=camera, overrides=overrides, **shared)
    model = udctoolbox.load(run.model)
    model.info = replace(model.info, licence=LICENCE)
    return udctoolbox.save(model, output, half=True)


def score(model: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The held-out pair's scores, and how well the camera predicts its degraded frame, with no gain fitted to it."""
    from udctoolbox.camera.model import camera_in
    from udctoolbox.data.layouts import find_pairs
    from udctoolbox.metrics.fidelity import PSNR
    from udctoolbox.workflows.held_out import score_pair

    pairs = {pair.name: pair for pair in find_pairs(options.pairs)}
    pair = pairs.pop(options.without)
    scores = asdict(score_pair(model, pair, list(pairs.values()), options.out / "held_out" / model.stem, None))
    if camera := camera_in(udctoolbox.load(model)):
        degraded, clean = (half[None] for half in pair.tensors())
        scores["prediction"] = PSNR()(camera.optics.predict(clean).clamp(0, 1), degraded).item()
    return scores | {"steps": options.steps or STEPS[options.kind]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=STEPS)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--without", help="the pair to hold out and score")
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    udctoolbox.tune_process()
    suffix = options.pairs.name.lower() + f"-without-{options.without}" * bool(options.without)
    with TemporaryDirectory() as work_dir:
        model = make(options, suffix, Path(work_dir))
    if options.without:
        model.with_suffix(".json").write_text(text := json.dumps(score(model, options), default=str))
        print(model.stem, text)


if __name__ == "__main__":
    main()
