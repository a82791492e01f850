"""Trains the zoo's models, and the leave-one-out models whose scores their cards give.

    python recipes/train_zoo.py KIND PAIRS OUT [--without PAIR] [--steps N]

PAIRS is one camera's folder of pairs; the zoo's are two UDC 2020 pairs a display. Run `guided` first: the other kinds
use its camera. `real` and `simulated` are the ablation's rows: the guided network without the inversion.
Each run writes OUT/KIND-CAMERA[-without-PAIR].safetensors and, with a held-out pair, its scores as .json.
Then `python recipes/write_index.py OUT` updates the package.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import udctoolbox
from udctoolbox.config import parse_overrides
from udctoolbox.core.devices import pick_device
from udctoolbox.data.layouts import find_pairs
from udctoolbox.data.pairs import Pair
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.guided import Guided
from udctoolbox.workflows.held_out import score_held_out

LICENCE = "research use only (UDC 2020)"
STEPS = dict(guided=10_000, lite=6_000, dwformer=2_000, real=3_000, simulated=3_000)
DWFORMER = {
    "batch_size": 8,
    "crop_size": 192,
    "optimizer": dict(type="AdamW", lr=2e-3, betas=(0.9, 0.99)),
    "ema_decay": 0.99,
    "compile": True,
    "simulate": dict(ratio=0.75, own_scenes=0.5, pool=32, refresh=25),
}


@RESTORERS.register_module()
class Unguided(Guided):
    """The guided network on the frame as it is, scaled by the camera's mean gain."""

    def prepare(self, frame: Tensor) -> Tensor:
        frame = frame / self.camera.optics.cell_gain().mean((2, 3), keepdim=True)
        return torch.cat([frame, *[torch.zeros_like(frame)] * len(self.penalties)], 1)


def make(options: argparse.Namespace, suffix: str, work_dir: Path) -> Path:
    kind, steps = options.kind, options.steps or STEPS[options.kind]
    exclude, output = [options.without] * bool(options.without), options.out / f"{kind}-{suffix}.safetensors"
    guided, camera = (options.out / f"{name}-{suffix}.safetensors" for name in ("guided", "camera"))
    shared: dict[str, Any] = dict(steps=steps, work_dir=work_dir, overrides={"deterministic": False})
    shared["overrides"] |= {} if kind == "dwformer" else {"simulate.refresh": 50}
    shared["overrides"] |= parse_overrides(options.set)
    if kind == "guided":
        done = udctoolbox.adapt(
            options.pairs, output, exclude=exclude, input_space=options.space, licence=LICENCE, **shared
        )
        udctoolbox.save(udctoolbox.load(done.camera), camera)
        return output
    shared["overrides"] |= {"data.exclude": exclude, "data.space": options.space, "licence": LICENCE}
    shared |= dict(data=options.pairs, val="none")
    if kind == "lite":
        run = udctoolbox.distill("distill_lite", guided, **shared)
    elif kind == "dwformer":
        # On P-OLED, at this learning rate, the run diverges as soon as BatchNorm is frozen.
        shared["overrides"] |= DWFORMER | ({"schedule.frozen_bn": 0.0} if suffix.startswith("poled") else {})
        run = udctoolbox.train("dwformer_quick", generator=camera, **shared)
    else:
        shared["overrides"] |= {"model": dict(type="Unguided", camera=dict(load=str(camera)))}
        shared["overrides"] |= {"simulate.ratio": 0.0} if kind == "real" else {}
        run = udctoolbox.train("guided", generator=camera, **shared)
    model = udctoolbox.load(run.model)
    model.info = replace(model.info, licence=LICENCE)
    return udctoolbox.save(model, output, half=True)


def prediction_psnr(model: Any, pair: Pair) -> float:
    """How well the model's camera predicts a degraded frame from the clean one, with no gain fitted to it."""
    degraded, clean = (half[None].to(pick_device()) for half in pair.tensors())
    return PSNR()(model.to(clean.device).camera.optics.predict(clean).clamp(0, 1), degraded).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=STEPS)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--without", help="the pair to hold out and score")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--space", default="linear")
    options = parser.parse_args()
    camera = options.pairs.name.lower()
    with TemporaryDirectory() as work_dir:
        model = make(options, camera + f"-without-{options.without}" * bool(options.without), Path(work_dir))
    if options.without:
        pairs = {pair.name: pair for pair in find_pairs(options.pairs)}
        pair, outputs = pairs.pop(options.without), options.out / "held_out" / f"{options.kind}-{camera}"
        scores = asdict(score_held_out(model, pair, list(pairs.values()), outputs, None))
        if options.kind == "guided":
            scores["prediction"] = prediction_psnr(udctoolbox.load(model), pair)
        model.with_suffix(".json").write_text(text := json.dumps(scores, default=str))
        print(model.stem, text)


if __name__ == "__main__":
    main()
